//! References to an output that pile up across replays.

use crate::model::Call;

/// Only the latest kept results are told apart; the rest are counted.
const MOST_LEVELS: usize = 1024;

#[derive(Default)]
pub struct Holders {
    count: Option<u32>,
    /// Each rise that has not been undone: the count that it reached, and the replay whose result was kept.
    levels: Vec<(u32, Call)>,
    forgotten: u64,
}

impl Holders {
    /// `produced` is the replay whose result the output holds while it has `count` references.
    pub fn observe(&mut self, count: u32, produced: Option<Call>) {
        let before = self.count.replace(count);
        while self.levels.last().is_some_and(|&(level, _)| level > count) {
            self.levels.pop();
        }
        if self.levels.is_empty() {
            self.forgotten = 0;
        }
        if let Some(produced) = produced
            && before.is_some_and(|before| count > before)
        {
            if self.levels.len() == MOST_LEVELS {
                self.levels.drain(..MOST_LEVELS / 2);
                self.forgotten += MOST_LEVELS as u64 / 2;
            }
            self.levels.push((count, produced));
        }
    }

    /// How many earlier replays' results are still held. `None` if no references have been counted.
    pub fn held(&self) -> Option<u64> {
        self.count.and(Some(self.levels.len() as u64 + self.forgotten))
    }

    pub fn latest_held(&self) -> Option<Call> {
        self.levels.last().map(|&(_, produced)| produced)
    }
}
