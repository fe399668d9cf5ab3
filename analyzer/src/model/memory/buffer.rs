//! One life of one allocation.

use std::cell::Cell;

use graphwatch_protos::trace::{Allocator, MemoryKind};

use crate::model::{Call, CaptureId, Moment, Operand, PlaceId, Touch};
use crate::words;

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
    pub(in crate::model) place: Cell<Option<PlaceId>>,
    pub source: Source,
    /// In memory that is set aside for graphs: freeing it does not take it from them.
    pub(super) pooled: Cell<bool>,
    pub(super) subdivided: Cell<bool>,
    pub(in crate::model) temporary: Cell<bool>,
    /// Whether anything has been given its address yet.
    pub(in crate::model) touched: Cell<bool>,
    /// Whether anything outside graphs may have read it.
    pub(in crate::model) read: Cell<bool>,
    /// Its last certain write outside graphs filled it with zeros.
    pub(in crate::model) zeroed: Cell<bool>,
    /// A framework's random-number state or a library's workspace: no data of the program's.
    pub(in crate::model) internal: Cell<bool>,
    pub context: u32,
    /// Its `sequence` identifies the buffer.
    pub allocated: Call,
    /// The capture that it was allocated for.
    pub capture: Option<CaptureId>,
    pub(super) freed: Cell<Option<Call>>,
    /// The name of the kernel that last wrote it for certain outside graphs; 0 for a copy or a memset.
    pub(in crate::model) filled_by: Cell<Option<u32>>,
    /// The parts of [`Buffer::last_write`]. Apart, each is copied straight from where it lies.
    written: Cell<Option<Operand>>,
    writer: Cell<Call>,
    written_at: Cell<Moment>,
}

impl Buffer {
    #[inline]
    pub(in crate::model) fn new(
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
            touched: Cell::new(false),
            filled_by: Cell::new(None),
            read: Cell::new(false),
            zeroed: Cell::new(false),
            written: Cell::new(None),
            writer: Cell::default(),
            written_at: Cell::default(),
            internal: Cell::new(false),
            place: Cell::new(None),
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
        self.filled_by.get().is_some()
    }

    /// The last access outside graphs that may have written it.
    pub fn last_write(&self) -> Option<Touch> {
        self.written.get().map(|operand| Touch { operand, call: self.writer.get(), moment: self.written_at.get() })
    }

    #[inline]
    pub(in crate::model) fn note_write(&self, operand: &Operand, call: &Call, moment: &Moment) {
        self.written.set(Some(*operand));
        self.writer.set(*call);
        self.written_at.set(*moment);
    }

    pub fn was_read(&self) -> bool {
        self.read.get()
    }

    pub fn is_zeroed(&self) -> bool {
        self.zeroed.get()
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
        matches!(
            self.source,
            Source::Driver(MemoryKind::Pinned | MemoryKind::Registered) | Source::Block(Allocator::TorchPinned)
        )
    }

    /// The device memory that the process holds for it.
    pub fn device_bytes(&self) -> u64 {
        let borrowed = matches!(self.source, Source::Driver(MemoryKind::Reservation | MemoryKind::Imported));
        if borrowed || self.is_host() { 0 } else { self.bytes }
    }

    /// "64 KiB tensor".
    pub fn describe(&self) -> String {
        let noun = match self.source {
            _ if self.is_host() => "pinned buffer",
            Source::Block(Allocator::Cupy) => "array",
            Source::Block(_) => "tensor",
            Source::Driver(MemoryKind::Reservation) => "address range",
            Source::Driver(_) => "buffer",
        };
        format!("{} {noun}", words::bytes(self.bytes))
    }
}
