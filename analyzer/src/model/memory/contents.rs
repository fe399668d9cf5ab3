//! What work outside graphs has done with one buffer. Every launch updates this, so it lives in the buffer.

use std::cell::Cell;

use crate::knowledge::Operand;
use crate::model::{Call, EagerAccess, KernelId, StreamPosition};

/// The last write that is certain.
#[derive(Clone, Copy, Debug)]
pub struct Filler {
    /// `None` for a copy or a memset.
    pub kernel: Option<KernelId>,
    pub zeros: bool,
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct Contents {
    /// Whether any work, in a graph or not, has been given its address.
    pub used: Cell<bool>,
    /// It was computed from memory that graphs point to, so the dataflow follows its uses.
    pub is_derived: Cell<bool>,
    /// It was allocated before a size cap's cut, so its earlier writes are not in the trace.
    pub predates_cut: Cell<bool>,
    read: Cell<bool>,
    filler: Cell<Option<Filler>>,
    // The parts of `last_write`. Apart, each is copied straight from where it lies.
    written: Cell<Option<Operand>>,
    writer: Cell<Call>,
    written_at: Cell<StreamPosition>,
}

impl Contents {
    #[inline]
    pub fn note(&self, operand: &Operand, call: &Call, position: &StreamPosition, filler: Filler) {
        if operand.mode.may_write() {
            self.written.set(Some(*operand));
            self.writer.set(*call);
            self.written_at.set(*position);
            if operand.trusted && operand.mode.writes() {
                self.filler.set(Some(filler));
            }
        }
        self.read.update(|read| read | operand.mode.may_read());
    }

    pub fn last_write(&self) -> Option<EagerAccess> {
        let operand = self.written.get()?;
        Some(EagerAccess { operand, call: self.writer.get(), moment: self.written_at.get() })
    }

    pub fn filler(&self) -> Option<Filler> {
        self.filler.get()
    }

    pub fn is_zeros(&self) -> bool {
        self.filler().is_some_and(|filler| filler.zeros)
    }

    pub fn was_read(&self) -> bool {
        self.read.get()
    }
}
