//! The program's NVTX ranges and marks.

use std::collections::BTreeMap;

use graphwatch_protos::trace::{annotation::Kind, event};

use super::canvas::Slice;
use super::sheet::{Board, Lanes, Sheet};
use crate::model::Step;
use crate::process::Process;

/// A program that never ends its ranges must not make us grow.
const MOST_OPEN: usize = 4096;

#[derive(Clone, Copy)]
struct Range {
    name: u32,
    start: u64,
    /// Set where it is sure to nest with the thread's calls and its other ranges, and so can share their track.
    thread: Option<u32>,
}

#[derive(Default)]
pub struct Ranges {
    /// By thread and domain.
    pushed: BTreeMap<(u32, u64), Vec<Range>>,
    started: BTreeMap<u64, Range>,
    lanes: Lanes,
}

impl Ranges {
    #[inline]
    pub fn observe(&mut self, board: &mut Board, sheet: &mut Sheet, process: &Process, step: &Step) {
        let Some(event::Kind::Annotation(annotation)) = &step.event.kind else { return };
        let (thread, key) = (step.call.thread, annotation.key);
        let range = Range { name: annotation.name, start: step.call.time, thread: (key == 0).then_some(thread) };
        let ended = match annotation.kind() {
            Kind::Push => {
                let stack = self.pushed.entry((thread, key)).or_default();
                stack.push(range);
                stack.drain(..stack.len().saturating_sub(MOST_OPEN));
                None
            }
            Kind::Start => {
                self.started.insert(key, range);
                if self.started.len() > MOST_OPEN {
                    self.started.pop_first();
                }
                None
            }
            Kind::Pop => self.pushed.get_mut(&(thread, key)).and_then(Vec::pop),
            Kind::End => self.started.remove(&key),
            Kind::Mark => Some(range),
        };
        if let Some(range) = ended {
            self.draw(board, sheet, process, range, step.call.time);
        }
    }

    /// Ranges that were never ended last as long as the process.
    pub fn finish(mut self, board: &mut Board, sheet: &mut Sheet, process: &Process) {
        let pushed = std::mem::take(&mut self.pushed).into_values().flatten();
        for range in pushed.chain(std::mem::take(&mut self.started).into_values()) {
            self.draw(board, sheet, process, range, process.tally.last_time.saturating_add(1));
        }
    }

    fn draw(&mut self, board: &mut Board, sheet: &mut Sheet, process: &Process, range: Range, end: u64) {
        let (start, duration) = (sheet.time(range.start), end.saturating_sub(range.start));
        if !board.window.shows(start, duration) {
            return;
        }
        let name = match process.definitions.text(range.name) {
            "" => "range",
            name => name,
        };
        let slice = Slice { category: "nvtx", name, start, duration, ..Slice::default() };
        match range.thread {
            Some(thread) => {
                let track = sheet.thread(board.canvas, process, thread);
                board.canvas.slice(track, &slice);
            }
            None => self.lanes.draw(board.canvas, sheet.track, || "NVTX".into(), &slice),
        }
    }
}
