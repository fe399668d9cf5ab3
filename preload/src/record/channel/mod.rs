//! The bounded, lock-free way from the program's threads to the writer.
//!
//! Each thread appends to a block of its own and publishes its length. A full block is linked to the next, and the
//! writer follows each thread's chain, so it also sees what a stuck thread left in an unfilled block. Emptied blocks
//! come back over a crossbeam channel. One counter gives every record its place in the process's sequence.

mod block;
mod consumer;
mod producer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use crossbeam_channel::{Receiver, Sender};
use graphwatch_protos::trace::Event;

use super::in_flight::InFlight;
use crate::sys::{List, PerProcess, thread_local, wait};
use block::{Block, Reader, Writer};
pub use consumer::{Consumer, Patience};
pub use producer::Producer;

/// The most that a record's payload may take. Kernel parameters reach 32 KiB.
pub const MAX_PAYLOAD_BYTES: usize = 40 << 10;
/// 24 MiB, besides the block that each thread starts with.
const MAX_EXTRA_BLOCKS: usize = 384;

static CHANNEL: PerProcess<Channel> = PerProcess::new();

pub struct Record {
    pub event: Event,
    /// A text.
    pub thread_name: u32,
    /// For an event that took its place before its call was made.
    pub outcome: Option<Arc<Outcome>>,
}

/// How a call ended: its duration, or one of two marks.
pub struct Outcome(AtomicU64);

impl Outcome {
    const PENDING: u64 = u64::MAX;
    const WITHDRAWN: u64 = u64::MAX - 1;

    pub fn pending() -> Self {
        Self(AtomicU64::new(Self::PENDING))
    }

    pub fn succeed(&self, duration: u64) {
        self.0.store(duration, Ordering::Release);
    }

    /// The event is not to be written.
    pub fn withdraw(&self) {
        self.0.store(Self::WITHDRAWN, Ordering::Release);
    }
}

/// Keeps a value that many threads write away from those that they only read.
#[repr(align(128))]
struct OwnCacheLine<T>(T);

struct Channel {
    next_sequence: OwnCacheLine<AtomicU64>,
    lanes: List<Lane>,
    emptied: (Sender<&'static Block>, Receiver<&'static Block>),
    extra_blocks: AtomicUsize,
    given_back: AtomicU64,
    /// The value of `given_back` at which a thread waited in vain, so that others need not.
    stalled_at: AtomicU64,
    dropped: AtomicU64,
    /// Changes whenever the writer thread should wake.
    alarm: AtomicU32,
    has_writer_thread: AtomicBool,
}

/// One chain of blocks. When its thread ends, the next new thread carries it on.
#[repr(align(128))]
struct Lane {
    /// Present while no thread has the lane. Only ever tried, never waited for.
    writer: std::sync::Mutex<Option<Writer>>,
    /// Present until the consumer has found the lane.
    reader: std::sync::Mutex<Option<Reader>>,
    in_flight: InFlight,
}

fn channel() -> &'static Channel {
    CHANNEL.get_or_init(|| Channel {
        next_sequence: OwnCacheLine(AtomicU64::new(0)),
        lanes: List::new(),
        emptied: crossbeam_channel::bounded(2 * MAX_EXTRA_BLOCKS),
        extra_blocks: AtomicUsize::new(0),
        given_back: AtomicU64::new(0),
        stalled_at: AtomicU64::new(u64::MAX),
        dropped: AtomicU64::new(0),
        alarm: AtomicU32::new(0),
        has_writer_thread: AtomicBool::new(false),
    })
}

/// The word that the writer thread sleeps on.
pub fn alarm() -> &'static AtomicU32 {
    &channel().alarm
}

pub fn writer_thread_started() {
    channel().has_writer_thread.store(true, Ordering::Release);
}

pub fn has_writer_thread() -> bool {
    channel().has_writer_thread.load(Ordering::Acquire)
}

/// Wakes the writer thread early. False if there is none, or if it is the caller.
pub fn wake_writer() -> bool {
    let can_wake = has_writer_thread() && !thread_local::get().is_writer.get();
    if can_wake {
        alarm().fetch_add(1, Ordering::Release);
        wait::wake_all(alarm());
    }
    can_wake
}

pub(super) fn each_in_flight() -> impl Iterator<Item = &'static InFlight> {
    CHANNEL.get().into_iter().flat_map(|channel| channel.lanes.iter()).map(|lane| &lane.in_flight)
}

pub(super) fn forget_parent() {
    CHANNEL.forget();
}
