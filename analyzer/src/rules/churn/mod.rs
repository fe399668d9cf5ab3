//! What the two churn rules share: the cost of repeated calls, and when it is worth a warning.

pub mod round_trips;

use super::Threshold;
use crate::finding::Severity;
use crate::model::{Call, Progress};
use crate::process::Process;
use crate::words;

pub const SHARE: Threshold = Threshold {
    name: "churn-percent",
    default: 2.0,
    meaning: "churn that takes less of the time while it lasts is a note",
};

/// Bounds a rule's memory on a program with endless call sites.
pub const MOST_SITES: usize = 1024;

/// Churn that lasts for less than this share of all work is brief.
const BRIEF_SHARE: f64 = 0.1;

/// What some calls cost, and the stretch of the run that they lie in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
    times: (u64, u64),
    progress: (Progress, Progress),
}

impl Cost {
    pub fn of(process: &Process, call: &Call, nanoseconds: u64, bytes: u64) -> Self {
        let (times, now) = ((call.time, call.time.saturating_add(nanoseconds)), process.steps.progress());
        Self { calls: 1, bytes, nanoseconds, times, progress: (now, now) }
    }

    pub fn add(&mut self, other: &Cost) {
        fn span<T: Ord>(a: (T, T), b: (T, T)) -> (T, T) {
            (a.0.min(b.0), a.1.max(b.1))
        }
        *self = match (self.calls, other.calls) {
            (0, _) => *other,
            (_, 0) => *self,
            _ => Self {
                calls: self.calls + other.calls,
                bytes: self.bytes.saturating_add(other.bytes),
                nanoseconds: self.nanoseconds.saturating_add(other.nanoseconds),
                times: span(self.times, other.times),
                progress: span(self.progress, other.progress),
            },
        };
    }

    fn percent_of(&self, nanoseconds: u64) -> f64 {
        (100.0 * self.nanoseconds as f64 / nanoseconds.max(1) as f64).min(100.0)
    }

    fn percent_while_it_lasted(&self) -> f64 {
        self.percent_of(self.times.1 - self.times.0)
    }

    fn percent_of_run(&self, process: &Process) -> f64 {
        self.percent_of(process.tally.last_time.saturating_sub(process.tally.first_time))
    }

    /// The program's steps while it lasted.
    pub fn steps(&self, process: &Process) -> f64 {
        process.steps.loops().between(self.progress.0, self.progress.1)
    }

    /// What was over in start-up is a note, or `None` if it was brief as well. What was brief is costed against the
    /// whole run. Only shares count, never the run's length.
    pub fn severity(&self, process: &Process, least_percent: f64) -> Option<Severity> {
        let is_brief = process.steps.share_between(self.progress.0, self.progress.1) < BRIEF_SHARE;
        if process.steps.loops().is_start_up(self.progress.1) {
            return (!is_brief).then_some(Severity::Note);
        }
        let percent = if is_brief { self.percent_of_run(process) } else { self.percent_while_it_lasted() };
        Some(if percent >= least_percent { Severity::Warning } else { Severity::Note })
    }

    /// "41.0 ms, 23% of the time while it lasted (2.1% of the run)".
    pub fn describe_time(&self, process: &Process) -> String {
        let percent = |value: f64| if value < 10.0 { format!("{value:.1}%") } else { format!("{value:.0}%") };
        format!(
            "{}, {} of the time while it lasted ({} of the run)",
            words::duration(self.nanoseconds),
            percent(self.percent_while_it_lasted()),
            percent(self.percent_of_run(process))
        )
    }
}
