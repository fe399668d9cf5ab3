//! Counters of device memory.

use super::canvas::Track;
use super::sheet::{Board, Sheet};
use crate::model::{Effect, Step, Topics};
use crate::process::Process;

const NAMES: [&str; 3] = ["Memory reserved", "Memory live", "Memory held by graphs"];

#[derive(Default)]
pub struct Counters {
    /// Each gets its track when it first leaves 0.
    drawn: [(Option<Track>, u64); 3],
    /// It takes a walk over the pools, so it is kept until something may have changed it.
    held_by_graphs: Option<u64>,
}

impl Counters {
    #[inline]
    pub fn observe(
        &mut self,
        board: &mut Board,
        sheet: &Sheet,
        process: &Process,
        step: &Step,
        topics: Topics,
        shown: bool,
    ) {
        if topics.meets(Topics::DRIVER_MEMORY) || matches!(step.effect, Effect::Instantiated(_)) {
            self.held_by_graphs = None;
        }
        if !shown {
            return;
        }
        let memory = &process.memory;
        let held_by_graphs = *self.held_by_graphs.get_or_insert_with(|| memory.private_bytes());
        let values = [memory.reserved_bytes(), memory.block_bytes(), held_by_graphs];
        for (((track, drawn), value), name) in self.drawn.iter_mut().zip(values).zip(NAMES) {
            if std::mem::replace(drawn, value) != value {
                let track = *track.get_or_insert_with(|| board.canvas.bytes_track(sheet.track, name));
                board.canvas.counter(track, sheet.time(step.call.time), value);
            }
        }
    }
}
