//! Chooses which of a graph's replays to time, so that timing costs under 1% of the time that they take.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::now;

/// One measurement costs the launching thread about 30 microseconds in a server, where the driver's code is cold.
const NANOSECONDS_PER_MEASUREMENT: u64 = 4_000_000;
const MAX_INTERVAL: u64 = 1024;
/// Until the first time has been read, the interval doubles up to this.
const MAX_BLIND_INTERVAL: u64 = 16;

/// When a graph's first replay was last timed.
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
        // A server's start-up replays hundreds of short graphs once each.
        let spaced = |last: u64| Some(now()).filter(|now| now.saturating_sub(last) >= NANOSECONDS_PER_MEASUREMENT);
        !is_first || LAST_FIRST.try_update(Relaxed, Relaxed, spaced).is_ok()
    }

    pub fn measured(&mut self, nanoseconds: u64) {
        self.interval = NANOSECONDS_PER_MEASUREMENT.div_ceil(nanoseconds.max(1)).min(MAX_INTERVAL);
        self.is_measured = true;
    }
}
