//! `GRAPHWATCH_MAX_SIZE`: keeps the most recent events, and what is needed to make sense of them.
//!
//! When the trace reaches half the cap, it becomes the previous part and replaces the one before. Every process that
//! records to it then begins the new file with a snapshot, so the two parts that remain are a whole trace.

mod facts;
mod ledger;
mod memory;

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

/// A count of bytes, such as "500M" or "2 GiB". The units are powers of 1024.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    let bytes = number.trim_end().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (bytes >= 1.0).then_some(bytes as u64)
}

pub struct Cap {
    pub ledger: Ledger,
    part_bytes: u64,
    /// The file in which this process's events can be understood.
    part: Option<u64>,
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
        Some(Self { ledger: Ledger::default(), part_bytes: bytes / 2, part: None, snapshot: 0..0 })
    }

    /// Starts a new part if it is time to. True when this or another process has, and a snapshot must follow.
    pub fn needs_snapshot(&mut self, output: &mut Output) -> bool {
        self.part = self.part.or(output.inode());
        if self.part.is_none() {
            return false;
        }
        // Snapshots that fill a part by themselves must not chase each other.
        let progressed = output.appended_bytes - self.snapshot.end > self.snapshot.end - self.snapshot.start;
        if progressed {
            output.roll_at(self.part_bytes);
        }
        if output.named_inode() == self.part {
            return false;
        }
        output.leave_part();
        self.snapshot = output.appended_bytes..output.appended_bytes;
        true
    }

    pub fn snapshot_written(&mut self, output: &Output) {
        (self.part, self.snapshot.end) = (output.inode(), output.appended_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_any_usual_spelling() {
        let sizes = ["1000", "4k", "1.5M", "2 GiB", "1gb"].map(parse_size);
        assert_eq!(sizes, [1000, 4 << 10, 3 << 19, 2 << 30, 1 << 30].map(Some));
        assert_eq!(["", "0", "-1M", "M", "5 parsecs", "inf"].map(parse_size), [None; 6]);
    }
}
