//! A thread's end of the channel.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::block::{self, Block, Writer};
use super::{Channel, InFlight, Lane, MAX_EXTRA_BLOCKS, Record, channel, wake_writer};
use crate::sys;

/// How long the writer may stand still before threads start dropping events.
const MAX_WAIT: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_micros(500);

pub struct Producer {
    channel: &'static Channel,
    lane: &'static Lane,
    /// Taken only on drop.
    writer: Option<Writer>,
}

impl Producer {
    /// Takes over the lane of a thread that has ended, or adds one.
    pub fn claim() -> Self {
        let channel = channel();
        let vacant = channel.lanes.iter().find_map(|lane| Some((lane, lane.writer.try_lock().ok()?.take()?)));
        let (lane, writer) = vacant.unwrap_or_else(|| {
            let (writer, reader) = block::chain();
            let lane =
                Lane { writer: Mutex::new(None), reader: Mutex::new(Some(reader)), in_flight: InFlight::default() };
            (channel.lanes.push(lane), writer)
        });
        Self { channel, lane, writer: Some(writer) }
    }

    pub fn in_flight(&self) -> &'static InFlight {
        &self.lane.in_flight
    }

    /// `record` is built straight into its block.
    #[inline(always)]
    pub fn send(&mut self, record: impl FnOnce() -> Record, payload: &[u8]) {
        let Some(writer) = &mut self.writer else { return };
        if !writer.has_room(payload.len()) {
            let Some(block) = self.channel.empty_block() else {
                self.channel.dropped.fetch_add(1, Ordering::Relaxed);
                return;
            };
            writer.continue_in(block);
        }
        writer.append(self.channel.next_sequence.0.fetch_add(1, Ordering::AcqRel), record, payload);
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.lane.in_flight.end();
        if let Ok(mut vacancy) = self.lane.writer.try_lock() {
            *vacancy = self.writer.take();
        }
    }
}

impl Channel {
    #[cold]
    fn empty_block(&self) -> Option<&'static Block> {
        sys::print_deferred_warnings();
        self.emptied.1.try_recv().ok().or_else(|| self.grow()).or_else(|| self.wait_for_block())
    }

    fn grow(&self) -> Option<&'static Block> {
        let one_more = |blocks| (blocks < MAX_EXTRA_BLOCKS).then_some(blocks + 1);
        let blocks = self.extra_blocks.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        if blocks > MAX_EXTRA_BLOCKS / 2 {
            wake_writer();
        }
        Some(Block::allocate())
    }

    /// Waits for as long as the writer is giving blocks back, if only to other threads.
    ///
    /// It polls, since a blocking receive would make the writer take a lock that a crashed thread might hold.
    fn wait_for_block(&self) -> Option<&'static Block> {
        let progress = || self.given_back.load(Ordering::Relaxed);
        let (mut seen, mut since) = (progress(), Instant::now());
        while self.stalled_at.load(Ordering::Relaxed) != progress() && wake_writer() {
            sys::pause(POLL);
            if let Ok(block) = self.emptied.1.try_recv() {
                return Some(block);
            }
            if progress() != seen {
                (seen, since) = (progress(), Instant::now());
            } else if since.elapsed() >= MAX_WAIT {
                self.stalled_at.store(seen, Ordering::Relaxed);
            }
        }
        None
    }
}
