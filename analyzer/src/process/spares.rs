//! The memory of finished steps, for later ones. Most steps would otherwise allocate something, and free something.

use std::rc::Rc;

use crate::model::{Access, Buffer, Effect, Work};

const MOST_BUFFERS: usize = 1024;

#[derive(Default)]
pub struct Spares {
    /// Empty.
    accesses: Vec<Access>,
    /// Nothing else refers to these.
    buffers: Vec<Rc<Buffer>>,
}

impl Spares {
    #[inline(always)]
    pub fn keep(&mut self, effect: Effect) {
        match effect {
            Effect::Ran(Work { mut accesses, .. }, _) => {
                accesses.clear();
                self.accesses = accesses;
            }
            Effect::Freed(buffer) if Rc::strong_count(&buffer) == 1 && self.buffers.len() < MOST_BUFFERS => {
                self.buffers.push(buffer);
            }
            _ => {}
        }
    }

    pub fn accesses(&mut self) -> Vec<Access> {
        std::mem::take(&mut self.accesses)
    }

    /// Takes a function so that the buffer, which is large, is built in its place.
    #[inline(always)]
    pub fn buffer(&mut self, make: impl FnOnce() -> Buffer) -> Rc<Buffer> {
        if let Some(mut spare) = self.buffers.pop()
            && let Some(old) = Rc::get_mut(&mut spare)
        {
            *old = make();
            return spare;
        }
        Rc::new(make())
    }
}
