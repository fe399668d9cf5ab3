//! `GRAPHWATCH_MAX_SIZE`: keeps the most recent events, and what is needed to make sense of them.
//!
//! When the trace reaches half the cap, it becomes the previous part and replaces the one before. Every process that
//! records to it then begins the new file with a snapshot, so the two parts that remain are a whole trace.

mod facts;
mod ledger;
mod memory;

use graphwatch_protos::parse_size;

use crate::output::Output;
use crate::sys::{PerProcess, warn};
use ledger::Ledger;

const SETTING: &str = "GRAPHWATCH_MAX_SIZE";

static MAX_SIZE: PerProcess<String> = PerProcess::new();

/// Called at start-up, before the program can change its environment.
pub fn read_settings() {
    if let Some(value) = std::env::var_os(SETTING).filter(|value| !value.is_empty()) {
        MAX_SIZE.get_or_init(|| value.to_string_lossy().into_owned());
    }
}

pub struct Cap {
    pub ledger: Ledger,
    /// This or another process has started a new part.
    pub needs_snapshot: bool,
    part_bytes: u64,
    /// `Output::appended_bytes` before and after the last snapshot.
    snapshot: std::ops::Range<u64>,
}

impl Cap {
    pub fn from_settings() -> Option<Self> {
        let text = MAX_SIZE.get()?;
        let Some(bytes) = parse_size(text) else {
            warn(&format!("{SETTING}={text:?} is not a size such as 500M or 2G, so the trace has no cap"));
            return None;
        };
        Some(Self { ledger: Ledger::default(), needs_snapshot: false, part_bytes: bytes / 2, snapshot: 0..0 })
    }

    /// Starts a new part if it is time to.
    pub fn check(&mut self, output: &Output) {
        // Snapshots that fill a part by themselves must not chase each other.
        if output.appended_bytes - self.snapshot.end > self.snapshot.end - self.snapshot.start {
            output.roll_at(self.part_bytes);
        }
        self.needs_snapshot |= output.part_has_moved();
    }

    pub fn snapshot_begins(&mut self, output: &mut Output) {
        output.leave_part();
        self.snapshot.start = output.appended_bytes;
    }

    pub fn snapshot_written(&mut self, output: &Output) {
        (self.needs_snapshot, self.snapshot.end) = (false, output.appended_bytes);
    }
}
