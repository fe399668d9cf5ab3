//! The writer's end of the channel: merges all threads' records into one sequence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering;

use super::block::Reader;
use super::{Channel, Outcome, Record, channel};
use crate::sys::now;

/// How long a blocked release may hold up the events behind it.
const MAX_HOLD_NANOSECONDS: u64 = 50_000_000;

/// What to do about a release whose call has not returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Stop there for now, unless it has held up other events for too long.
    Wait,
    /// Pass it on as unfinished.
    None,
}

pub struct Consumer {
    channel: &'static Channel,
    readers: Vec<Reader>,
    /// Each reader's next sequence number, with its index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Consumer {
    /// A process has only one.
    pub fn new() -> Self {
        Self { channel: channel(), readers: Vec::new(), heads: BinaryHeap::new() }
    }

    /// How many events were dropped since this was last asked.
    pub fn take_dropped(&self) -> u64 {
        self.channel.dropped.swap(0, Ordering::Relaxed)
    }

    /// Passes on, in order, the records that were sent before this call.
    ///
    /// A number that is taken but not yet published is not waited for. Its thread has neither returned from an
    /// acquisition nor begun a release, so nothing can depend on it, and it may come later.
    pub fn drain(&mut self, patience: Patience, mut deliver: impl FnMut(Record, &[u8])) {
        let channel = self.channel;
        let limit = channel.next_sequence.0.load(Ordering::Acquire);
        let give_back = |block| {
            _ = channel.emptied.0.try_send(block);
            channel.given_back.fetch_add(1, Ordering::Relaxed);
        };
        self.readers.extend(channel.lanes.iter().filter_map(|lane| lane.reader.try_lock().ok()?.take()));
        self.heads.clear();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            self.heads.extend(reader.peek(give_back).map(|(sequence, _)| Reverse((sequence, index))));
        }
        while let Some(Reverse((_, index))) = self.heads.pop().filter(|Reverse((sequence, _))| *sequence < limit) {
            let turn_ends = self.heads.peek().map_or(limit, |Reverse((sequence, _))| limit.min(*sequence));
            let reader = &mut self.readers[index];
            while let Some((sequence, record)) = reader.peek(give_back) {
                if sequence >= turn_ends {
                    self.heads.push(Reverse((sequence, index)));
                    break;
                }
                let outcome = record.outcome.as_ref().map(|outcome| outcome.0.load(Ordering::Acquire));
                if outcome == Some(Outcome::PENDING) && patience == Patience::Wait {
                    let held = now().saturating_sub(record.event.start_delta as u64);
                    if sequence + 1 == limit || held < MAX_HOLD_NANOSECONDS {
                        return;
                    }
                }
                let (mut record, payload) = reader.take();
                match outcome {
                    Some(Outcome::WITHDRAWN) => continue,
                    Some(Outcome::PENDING) => record.event.unfinished = true,
                    Some(duration) => record.event.duration = duration,
                    None => {}
                }
                deliver(record, payload);
            }
        }
    }
}
