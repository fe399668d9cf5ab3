//! Holds events while the writer is busy with a snapshot, so that the channel does not fill and stall the program.

use std::collections::VecDeque;

use crate::record::channel::{Consumer, Patience, Record};

/// About half a million launches. Beyond this, events wait in the channel.
const MAX_BYTES: usize = 128 << 20;
const RECORDS_BETWEEN_DRAINS: usize = 512;

#[derive(Default)]
pub struct Backlog {
    records: VecDeque<(Record, Box<[u8]>)>,
    bytes: usize,
    /// How many more records may be handed on while more are taken in.
    catching_up: usize,
}

impl Backlog {
    pub fn push(&mut self, record: Record, payload: &[u8]) {
        self.bytes += size_of::<Record>() + payload.len();
        self.records.push_back((record, payload.into()));
    }

    pub fn take_from(&mut self, consumer: &mut Consumer) {
        if self.bytes < MAX_BYTES {
            consumer.drain(Patience::Wait, |record, payload| self.push(record, payload));
        }
    }

    /// Working off a long backlog takes as long as a snapshot. The limit lets a writer that cannot catch up return.
    pub fn begin_catching_up(&mut self) {
        self.catching_up = 4 * self.records.len();
    }

    pub fn pop(&mut self, consumer: &mut Consumer) -> Option<(Record, Box<[u8]>)> {
        self.catching_up = self.catching_up.saturating_sub(1);
        if self.catching_up % RECORDS_BETWEEN_DRAINS == 1 {
            self.take_from(consumer);
        }
        let (record, payload) = self.records.pop_front()?;
        self.bytes -= size_of::<Record>() + payload.len();
        Some((record, payload))
    }
}
