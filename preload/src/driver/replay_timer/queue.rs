//! One context's timed replays, from their launch until their events have been read.

use graphwatch_protos::trace::GpuWork;
use rustc_hash::FxHashMap;

use crate::driver::abi::{CuResult, NOT_READY};
use crate::driver::library;
use crate::sys::now;

/// Events take room in the driver's queue, where a full one blocks the program. Further replays are not timed.
const MAX_UNREAD: usize = 256;
/// Further streams share the last number.
const MAX_STREAMS: usize = 1024;
/// The GPU's clock and the host's differ in rate by less than one part in this many.
const CLOCK_TOLERANCE: i64 = 10_000;
const RELAXED_CAPTURE_MODE: i32 = 2;

#[derive(Clone, Copy)]
pub struct EventPair {
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy)]
pub struct Replay {
    pub exec: u64,
    pub stream: u64,
    pub correlation: u32,
    pub launched: u64,
    pub events: EventPair,
}

#[derive(Default)]
pub struct Queue {
    unread: Vec<Replay>,
    spare: Vec<EventPair>,
    /// The replay that was read last, and when it is thought to have started.
    previous: Option<(EventPair, u64)>,
    stream_numbers: FxHashMap<u64, u32>,
}

impl Queue {
    /// The context must be current.
    pub fn take_events(&mut self) -> Option<EventPair> {
        let create = || {
            let mut event = 0;
            library::create_event(&mut event, 0).ok().map(|()| event)
        };
        if self.unread.len() >= MAX_UNREAD {
            return None;
        }
        self.spare.pop().or_else(|| Some(EventPair { start: create()?, end: create()? }))
    }

    pub fn give_back(&mut self, events: EventPair) {
        self.spare.push(events);
    }

    pub fn push(&mut self, replay: Replay) {
        self.unread.push(replay);
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Each finished replay's `CUgraphExec` and time. `skip` is the correlation of one that is not worth asking about.
    pub fn take_finished(&mut self, skip: Option<u32>) -> Vec<(u64, GpuWork)> {
        let (mut finished, mut busy_streams) = (Vec::new(), Vec::new());
        // Another thread may begin a capture at any moment, and only in this mode can no question break it.
        let mut mode = RELAXED_CAPTURE_MODE;
        if library::exchange_capture_mode(&mut mode).is_err() {
            return finished;
        }
        let mut unread = std::mem::take(&mut self.unread);
        unread.retain(|replay| {
            if Some(replay.correlation) == skip || busy_streams.contains(&replay.stream) {
                return true;
            }
            match elapsed(replay.events.start, replay.events.end) {
                Ok(duration) => finished.push((replay.exec, self.finish(replay, duration.max(0) as u64))),
                Err(NOT_READY) => busy_streams.push(replay.stream),
                // The GPU has faulted, and the program's own next call will say so.
                Err(_) => self.give_back(replay.events),
            }
            busy_streams.contains(&replay.stream)
        });
        self.unread = unread;
        _ = library::exchange_capture_mode(&mut mode);
        finished
    }

    /// Events give only the time between them. A replay started no earlier than its launch, nor than the previous
    /// replay's start plus the time between the two. The later bound is exact once any replay has found its stream idle.
    fn finish(&mut self, replay: &Replay, duration: u64) -> GpuWork {
        let mut start = 0;
        if let Some((previous, previous_start)) = self.previous {
            let gap = elapsed(previous.start, replay.events.start);
            start = gap.map_or(0, |gap| previous_start.saturating_add_signed(gap - gap.abs() / CLOCK_TOLERANCE));
            self.give_back(previous);
        }
        start = start.min(now().saturating_sub(duration)).max(replay.launched);
        self.previous = Some((replay.events, start));
        let stream = self.number_of(replay.stream);
        GpuWork { start, duration, correlation: replay.correlation, stream, ..GpuWork::default() }
    }

    fn number_of(&mut self, stream: u64) -> u32 {
        let known = self.stream_numbers.len();
        match self.stream_numbers.get(&stream) {
            Some(&number) => number,
            None if known < MAX_STREAMS => *self.stream_numbers.entry(stream).or_insert(known as u32 + 1),
            None => known as u32,
        }
    }
}

/// In nanoseconds.
fn elapsed(start: u64, end: u64) -> Result<i64, CuResult> {
    let mut milliseconds = 0.0;
    library::elapsed_time(&mut milliseconds, start, end)?;
    Ok((f64::from(milliseconds) * 1e6).round() as i64)
}
