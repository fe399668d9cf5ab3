//! The buffers through which a graph meets the rest of the program: its inputs, outputs and state.

use std::rc::Rc;

use super::{Graph, GraphId, Graphs};
use crate::knowledge::{Basis, Mode, Operand};
use crate::model::{Buffer, MemoryId, Work};

/// One node's use of a buffer.
#[derive(Clone, Debug)]
pub struct Use {
    pub operand: Operand,
    pub work: Rc<Work>,
}

impl Use {
    /// How its direction is known.
    pub(crate) fn basis(&self) -> Basis {
        self.work.basis(&self.operand)
    }
}

/// Everything that one graph does with one buffer.
#[derive(Debug)]
pub struct GraphOperand {
    pub buffer: Rc<Buffer>,
    pub place: MemoryId,
    /// Without repeats, and at first in the order of the nodes. Empty once an update has pointed the nodes elsewhere.
    pub uses: Vec<Use>,
    /// The graph may depend on what the buffer held before the replay.
    pub reads: bool,
    /// The graph is known to write it.
    pub writes: bool,
    pub may_write: bool,
}

impl GraphOperand {
    pub(super) fn new(buffer: &Rc<Buffer>, memory: MemoryId) -> Self {
        Self { buffer: buffer.clone(), place: memory, uses: Vec::new(), reads: false, writes: false, may_write: false }
    }

    pub(super) fn add(&mut self, operand: Operand, work: &Rc<Work>) {
        self.reads |= operand.mode.may_read() && !self.writes;
        self.writes |= operand.trusted && operand.mode.writes();
        self.may_write |= operand.mode.may_write();
        self.uses.push(Use { operand, work: work.clone() });
    }

    /// How it is known that the graph writes the buffer, given a use that is taken to. One that was allocated in a
    /// capture and never written outside can have got its contents from nowhere else.
    pub(crate) fn basis_of_write(&self, used: &Use) -> Basis {
        let is_made_by_a_graph = self.buffer.capture.is_some() && self.buffer.last_write().is_none();
        used.basis().max(if is_made_by_a_graph { Basis::Known } else { Basis::Guessed })
    }

    pub(crate) fn memory(&self) -> MemoryId {
        self.place
    }

    pub fn trusted_uses(&self) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(|each| each.operand.trusted)
    }

    /// The first use that is known to share memory with `operand` and whose mode passes `wanted`.
    pub fn use_of(&self, operand: &Operand, wanted: impl Fn(Mode) -> bool) -> Option<&Use> {
        self.trusted_uses().find(|each| wanted(each.operand.mode) && each.operand.overlaps(operand))
    }

    /// The first use that writes it. Where no kernel's direction is known, this guesses that memory which nothing else
    /// has filled is the kernel's to fill.
    pub fn writer(&self) -> Option<&Use> {
        let known = self.trusted_uses().find(|each| each.operand.mode.writes());
        if known.is_some() || self.buffer.is_foreign() || self.buffer.contents.predates_cut.get() {
            return known;
        }
        let filler = self.buffer.contents.filler();
        let fills = |each: &Use| filler.is_none_or(|filler| filler.kernel == each.work.action.kernel());
        self.trusted_uses().find(|each| each.operand.mode == Mode::Unknown && fills(each))
    }

    /// Read, and not known to be written.
    pub fn is_input(&self) -> bool {
        self.is_surely_used_as_input() && !self.writes
    }

    pub(super) fn is_surely_used_as_input(&self) -> bool {
        self.reads && self.trusted_uses().next().is_some()
    }

    /// Read, and then written for the next replay.
    pub(super) fn is_state(&self) -> bool {
        self.reads && self.writes && !self.buffer.is_internal()
    }
}

/// One operand of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandRef {
    pub graph: GraphId,
    /// Indexes hold only until the footprint is rebuilt.
    pub(super) build: u32,
    pub port: usize,
}

impl OperandRef {
    pub fn resolve<'a>(&self, graphs: &'a Graphs) -> Option<(&'a Graph, &'a GraphOperand)> {
        let graph = graphs.get(self.graph).filter(|graph| graph.builds == self.build)?;
        Some((graph, graph.operands().get(self.index())?))
    }

    pub(crate) fn index(&self) -> usize {
        self.port
    }
}
