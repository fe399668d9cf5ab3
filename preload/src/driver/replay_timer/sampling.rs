//! Chooses which of a graph's replays to time, so that timing costs under 1% of the time that they take.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::now;

/// One measurement costs the launching thread about 30 microseconds in a server, where the driver's code is cold.
const NANOSECONDS_PER_MEASUREMENT: u64 = 4_000_000;
/// Shorter graphs are those of a program that waits for the CPU, so their sample costs a quarter as much.
const NANOSECONDS_PER_SAMPLE: u64 = 4 * NANOSECONDS_PER_MEASUREMENT;
const MAX_INTERVAL: u64 = 1024;
/// Until the first time has been read, the interval doubles up to this.
const MAX_BLIND_INTERVAL: u64 = 16;

/// A server's start-up replays hundreds of short graphs once each. Past this many, first replays are timed more rarely.
const FEW_GRAPHS: u64 = 16;
const NANOSECONDS_BETWEEN_MANY: u64 = 100_000_000;

/// How many first replays have been timed, and when the last was.
static FIRSTS: AtomicU64 = AtomicU64::new(0);
static LAST_FIRST: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Sampler {
    /// Since the last replay that was timed.
    skipped: u64,
    interval: u64,
    is_measured: bool,
}

impl Sampler {
    /// Counts a replay.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.skipped += 1;
        if self.skipped < self.interval {
            return false;
        }
        let is_first = self.interval == 0;
        self.skipped = 0;
        if !self.is_measured {
            self.interval = (2 * self.interval).clamp(1, MAX_BLIND_INTERVAL);
        }
        !is_first || is_first_replay_due()
    }

    pub fn measured(&mut self, nanoseconds: u64) {
        self.interval = match nanoseconds {
            NANOSECONDS_PER_MEASUREMENT.. => 1,
            _ => NANOSECONDS_PER_SAMPLE.div_ceil(nanoseconds.max(1)).min(MAX_INTERVAL),
        };
        self.is_measured = true;
    }
}

fn is_first_replay_due() -> bool {
    let spacing =
        if FIRSTS.load(Relaxed) < FEW_GRAPHS { NANOSECONDS_PER_MEASUREMENT } else { NANOSECONDS_BETWEEN_MANY };
    let spaced = |last: u64| Some(now()).filter(|now| now.saturating_sub(last) >= spacing);
    let is_due = LAST_FIRST.try_update(Relaxed, Relaxed, spaced).is_ok();
    FIRSTS.fetch_add(is_due.into(), Relaxed);
    is_due
}
