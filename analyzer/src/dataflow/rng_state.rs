//! Recognises a random-number generator's seed and offset, which a framework fills just before a capture and before each replay.
//! They are no input of the program's, and the fill before a capture is ordered with nothing.

use std::rc::Rc;

use crate::model::{Buffer, Call, Work};

/// A seed and an offset for each of a few generators.
const MOST_FILLS: usize = 16;

#[derive(Default)]
pub struct RngState {
    recent_fills: Vec<(Call, Rc<Buffer>)>,
}

impl RngState {
    pub fn follow(&mut self, work: &Work) {
        if work.action.invocation().is_some_and(|invocation| invocation.kernel.fills_integers) {
            if self.recent_fills.len() >= MOST_FILLS {
                self.recent_fills.remove(0);
            }
            self.recent_fills.extend(work.trusted().map(|access| (work.call, access.buffer.clone())));
        }
    }

    /// Fills made from within the very Python call that begins a capture or replays are the framework's own.
    pub fn claim(&mut self, call: &Call) {
        for (fill, buffer) in self.recent_fills.extract_if(.., |(fill, _)| fill.thread == call.thread) {
            if fill.stack.is_same_python_call(call.stack) {
                buffer.internal.set(true);
            }
        }
    }
}
