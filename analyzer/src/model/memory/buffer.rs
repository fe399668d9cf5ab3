//! One life of one allocation.

use std::cell::Cell;

use graphwatch_protos::trace::{Allocator, MemoryKind};

use super::contents::Contents;
use crate::knowledge::allocators;
use crate::model::{Call, CaptureId, EagerAccess};
use crate::words;

/// Names the memory of a buffer that graphs point to. In a private pool, buffers that start at one address share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Straight from the driver.
    Driver(MemoryKind),
    /// From a framework's caching allocator.
    Block(Allocator),
}

/// Graphs keep the buffers that they point to, so a `Buffer` can outlive its allocation.
#[derive(Debug)]
// What every access reads comes first, to share a cache line with the reference count.
#[repr(C)]
pub struct Buffer {
    pub address: u64,
    pub bytes: u64,
    pub(crate) graph_memory: Cell<Option<MemoryId>>,
    pub source: Source,
    /// In memory that is set aside for graphs: freeing it does not take it from them.
    pub(super) pooled: Cell<bool>,
    pub(super) subdivided: Cell<bool>,
    pub(crate) temporary: Cell<bool>,
    /// A framework's random-number state or a library's workspace: no data of the program's.
    pub(crate) internal: Cell<bool>,
    /// A memory node allocated it and the program has freed it, so it is gone until that graph runs again.
    pub(crate) awaits_replay: Cell<bool>,
    pub context: u32,
    pub(crate) contents: Contents,
    /// Its `sequence` identifies the buffer.
    pub allocated: Call,
    /// The capture that it was allocated for.
    pub capture: Option<CaptureId>,
    pub(super) freed: Cell<Option<Call>>,
}

impl Buffer {
    #[inline]
    pub(crate) fn new(
        source: Source,
        address: u64,
        bytes: u64,
        context: u32,
        allocated: Call,
        capture: Option<CaptureId>,
    ) -> Self {
        Self {
            address,
            bytes,
            source,
            context,
            allocated,
            capture,
            pooled: Cell::new(false),
            subdivided: Cell::new(false),
            freed: Cell::new(None),
            temporary: Cell::new(false),
            internal: Cell::new(false),
            awaits_replay: Cell::new(false),
            graph_memory: Cell::new(None),
            contents: Contents::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.allocated.sequence
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.address..self.end()).contains(&address)
    }

    pub fn freed(&self) -> Option<Call> {
        self.freed.get()
    }

    /// A caching allocator has cut blocks from it.
    pub fn is_subdivided(&self) -> bool {
        self.subdivided.get()
    }

    pub fn is_pooled(&self) -> bool {
        self.pooled.get()
    }

    /// Allocated and freed within one capture: nothing outside that graph has any business with it.
    pub fn is_temporary(&self) -> bool {
        self.temporary.get()
    }

    pub fn is_initialized(&self) -> bool {
        self.contents.filler().is_some()
    }

    /// The last access outside graphs that may have written it.
    pub fn last_write(&self) -> Option<EagerAccess> {
        self.contents.last_write()
    }

    pub fn was_read(&self) -> bool {
        self.contents.was_read()
    }

    pub fn is_zeroed(&self) -> bool {
        self.contents.is_zeros()
    }

    /// Something that the trace does not show can write it: the host, or another process.
    pub fn is_foreign(&self) -> bool {
        self.is_host() || matches!(self.source, Source::Driver(MemoryKind::Managed | MemoryKind::Imported))
    }

    /// It holds one tensor or array, where a plain driver allocation may be the arena of an allocator that we cannot see.
    pub fn is_one_value(&self) -> bool {
        matches!(self.source, Source::Block(_) | Source::Driver(MemoryKind::StreamOrdered))
    }

    pub fn is_internal(&self) -> bool {
        self.internal.get()
    }

    pub fn is_host(&self) -> bool {
        match self.source {
            Source::Driver(kind) => matches!(kind, MemoryKind::Pinned | MemoryKind::Registered),
            Source::Block(allocator) => allocators::is_pinned(allocator),
        }
    }

    /// The device memory that the process holds for it.
    pub fn device_bytes(&self) -> u64 {
        let borrowed = matches!(self.source, Source::Driver(MemoryKind::Reservation | MemoryKind::Imported));
        if borrowed || self.is_host() { 0 } else { self.bytes }
    }

    /// "64 KiB tensor".
    pub fn describe(&self) -> String {
        let noun = match self.source {
            Source::Block(allocator) => allocators::noun(allocator),
            Source::Driver(_) if self.is_host() => "pinned buffer",
            Source::Driver(MemoryKind::Reservation) => "address range",
            Source::Driver(_) => "buffer",
        };
        format!("{} {noun}", words::bytes(self.bytes))
    }
}
