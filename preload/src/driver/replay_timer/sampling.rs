//! Chooses which of a graph's replays to time, so that timing costs under 1% of the time that they take.

/// A hundred times what one measurement costs the launching thread.
const NANOSECONDS_PER_MEASUREMENT: u64 = 600_000;
const MAX_INTERVAL: u64 = 256;
/// Until the first time has been read, the interval doubles up to this.
const MAX_BLIND_INTERVAL: u64 = 16;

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
        self.skipped = 0;
        if !self.is_measured {
            self.interval = (2 * self.interval).clamp(1, MAX_BLIND_INTERVAL);
        }
        true
    }

    pub fn measured(&mut self, nanoseconds: u64) {
        self.interval = NANOSECONDS_PER_MEASUREMENT.div_ceil(nanoseconds.max(1)).min(MAX_INTERVAL);
        self.is_measured = true;
    }
}
