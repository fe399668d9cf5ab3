//! Who holds the memory at one moment.

use std::cmp::Reverse;
use std::rc::Rc;

use graphwatch_protos::trace::MemoryKind;
use rustc_hash::FxHashMap;

use crate::knowledge::frames::is_plumbing;
use crate::model::{Buffer, Call, Source};
use crate::process::Process;

/// The memory that one place has allocated and that is still held.
pub struct Holder {
    pub first: Call,
    pub bytes: u64,
    pub count: u64,
    pub in_graphs: bool,
    pub is_pinned: bool,
}

pub struct Census {
    pub in_use: u64,
    pub in_graphs: u64,
    pub cached: u64,
    /// The largest first.
    pub holders: Vec<Holder>,
    sequence: u64,
}

impl Census {
    pub fn take(process: &Process) -> Self {
        let memory = &process.memory;
        let is_whole = |buffer: &&Rc<Buffer>| !buffer.is_subdivided() || memory.is_private(buffer.address);
        let blocks = memory.blocks().filter(|block| !memory.is_private(block.address));
        let buffers = memory.driver_allocations().filter(is_whole).chain(blocks).map(|buffer| Holder {
            first: buffer.allocated,
            bytes: owned_bytes(process, buffer),
            count: 1,
            in_graphs: buffer.is_pooled() || memory.is_private(buffer.address),
            is_pinned: buffer.is_host(),
        });
        let by_stack = merge(buffers.filter(|holder| holder.bytes > 0), |holder| holder.first.stack.site());
        let [in_use, in_graphs] = [false, true].map(|in_graphs| {
            let on_device = by_stack.iter().filter(|holder| !holder.is_pinned && holder.in_graphs == in_graphs);
            on_device.map(|holder| holder.bytes).fold(0, u64::saturating_add)
        });
        // One line can be a wrapper that everything allocates through, so a large stack keeps its own entry.
        let is_large = |holder: &Holder| holder.bytes > in_use.saturating_add(in_graphs) / 8;
        let holders = merge(by_stack.into_iter(), |holder| {
            let stack = holder.first.stack.site();
            let users_frames = || {
                let frames = process.definitions.frames(&holder.first).into_iter();
                frames.filter(|frame| !is_plumbing(&frame.file)).collect::<Vec<_>>()
            };
            (process.definitions.user_line(stack), is_large(holder).then(users_frames))
        });
        let cached = memory.reserved_bytes().saturating_sub(in_use).saturating_sub(in_graphs);
        Self { in_use, in_graphs, cached, holders, sequence: process.tally.events }
    }

    /// Whether too few events have passed to pay for another look at every buffer.
    pub fn is_fresh(&self, now: u64) -> bool {
        now - self.sequence < self.holders.iter().map(|holder| holder.count).sum::<u64>() / 16
    }
}

/// Sums the holders of the same kind and `place`, the largest first.
fn merge<Place: std::hash::Hash + Eq>(
    all: impl Iterator<Item = Holder>,
    place: impl Fn(&Holder) -> Place,
) -> Vec<Holder> {
    let mut places = FxHashMap::default();
    for holder in all {
        let key = (place(&holder), holder.in_graphs, holder.is_pinned);
        let sum = places.entry(key).or_insert(Holder { bytes: 0, count: 0, ..holder });
        (sum.bytes, sum.count) = (sum.bytes.saturating_add(holder.bytes), sum.count + holder.count);
    }
    let mut holders: Vec<_> = places.into_values().collect();
    holders.sort_by_key(|holder| (Reverse(holder.bytes), holder.first.sequence));
    holders
}

fn owned_bytes(process: &Process, buffer: &Buffer) -> u64 {
    match buffer.source {
        Source::Driver(MemoryKind::Reservation) => {
            process.memory.mappings.mapped_bytes_in(buffer.address, buffer.end())
        }
        Source::Driver(MemoryKind::Imported) => 0,
        _ => buffer.bytes,
    }
}
