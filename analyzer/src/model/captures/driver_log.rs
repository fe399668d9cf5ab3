//! The latest lines of the driver's own log.

use std::collections::VecDeque;

use crate::model::Call;

const MOST_LINES: usize = 32;

#[derive(Default)]
pub struct DriverLog {
    lines: VecDeque<(Call, String)>,
}

impl DriverLog {
    pub fn add(&mut self, call: &Call, line: &str) {
        if self.lines.len() == MOST_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back((*call, line.trim().to_owned()));
    }

    /// The first line that a call wrote. Later ones only repeat its result.
    pub fn during(&self, call: &Call, duration: u64) -> Option<&str> {
        let span = call.time..=call.time.saturating_add(duration);
        // A call that is recorded only when it fails is timed after the fact, and so after its line.
        let belongs = |logged: &Call| span.contains(&logged.time) || logged.sequence + 1 == call.sequence;
        let found = self.lines.iter().find(|(logged, _)| logged.thread == call.thread && belongs(logged));
        found.map(|(_, line)| line.as_str())
    }
}
