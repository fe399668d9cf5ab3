//! What eager work computes from graph memory.
//!
//! `position = position + 1` makes a series: the line first reads a graph's input, and from then on what it made last
//! time. Each buffer remembers the series that it belongs to.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Flow, GraphMemories, Model};
use crate::knowledge::Mode;
use crate::model::{Access, Buffer, Call, Line, MemoryId, Work};

const MOST_SERIES: usize = 3;

/// The values of one size that `line` has made from a graph's input.
#[derive(Clone, Copy)]
pub struct Succession {
    pub input: MemoryId,
    pub line: Option<Line>,
    /// The last time that the line read the input itself, and the last time that it read a successor.
    pub started: Call,
    pub latest: Call,
    /// The successors that it has read instead since, each across a replay.
    pub successors: u64,
    /// A graph's results went into one of them, or another line has read one.
    pub has_other_purpose: bool,
}

/// What a buffer's contents came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Elsewhere,
    GraphMemory,
    /// A copy of a graph's input that was then written, as if it were a view of it.
    WrittenCopy,
}

/// A live buffer that was computed from graph memory.
#[derive(Default)]
struct Derived {
    series: SmallVec<[Succession; 1]>,
    from_output: bool,
    /// The replays that the process had made when it was computed.
    replays: u64,
    /// Data from elsewhere has since been written over it.
    is_overwritten: bool,
}

impl Derived {
    fn inherit(&mut self, new: Succession) {
        let is_full = self.series.len() == MOST_SERIES;
        match self.series.iter_mut().find(|old| (old.input, old.line) == (new.input, new.line)) {
            // A line that still reads the input itself has not moved on from it.
            Some(old) if new.started.sequence > old.started.sequence => *old = new,
            None if !is_full => self.series.push(new),
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Lineage {
    /// By the buffer's id.
    derived: FxHashMap<u64, Derived>,
}

impl Lineage {
    pub fn follow_free(&mut self, model: &Model, memories: &GraphMemories, buffer: &Rc<Buffer>, flows: &mut Vec<Flow>) {
        let origin = match self.derived.remove(&buffer.id()) {
            Some(derived) if derived.is_overwritten && !derived.series.is_empty() => Origin::WrittenCopy,
            Some(_) => Origin::GraphMemory,
            None => Origin::Elsewhere,
        };
        if model.replays > 0
            && !buffer.was_read()
            && memories.of(buffer).is_none()
            && let Some(write) = buffer.last_write()
            && write.operand.trusted
            && write.operand.mode.writes()
        {
            flows.push(Flow::Unread { buffer: buffer.clone(), write: write.call, origin });
        }
    }

    pub fn follow_work(&mut self, model: &Model, memories: &GraphMemories, work: &Work, flows: &mut Vec<Flow>) {
        let reads = || work.trusted().filter(|access| access.operand.mode.may_read());
        let writes = || work.trusted().filter(|access| access.operand.mode == Mode::Write);
        let is_graph_memory = |access: &Access| memories.of(&access.buffer).is_some();
        if !reads().any(|access| is_graph_memory(access) || self.derived.contains_key(&access.buffer.id())) {
            for access in writes() {
                self.derived.entry(access.buffer.id()).and_modify(|derived| derived.is_overwritten = true);
            }
            return;
        }
        let line = model.definitions.user_line(work.call.stack);
        let product = writes().find(|access| access.buffer.last_write().is_none()).filter(|it| !is_graph_memory(it));
        let feeds_a_graph =
            work.accesses.iter().any(|access| access.operand.mode.may_write() && is_graph_memory(access));
        let mut made = Derived { replays: model.replays, ..Derived::default() };
        for access in reads() {
            let same_size = product.is_some_and(|product| product.buffer.bytes == access.buffer.bytes);
            if let Some(memory) = memories.of(&access.buffer) {
                let is_output = access.buffer.is_pooled()
                    || memory.operands(model.graphs).next().is_some_and(|(_, operand)| operand.writes);
                made.from_output |= is_output;
                if same_size && !is_output {
                    let (input, started, latest) = (memory.id, work.call, work.call);
                    made.inherit(Succession { input, line, started, latest, successors: 0, has_other_purpose: false });
                }
            } else if let Some(source) = self.derived.get_mut(&access.buffer.id()) {
                made.from_output |= source.from_output;
                for series in &mut source.series {
                    if feeds_a_graph {
                        flows.push(Flow::CopiedBack(series.line));
                    }
                    series.has_other_purpose |= series.line != line || source.from_output;
                    let mut next = *series;
                    if same_size && series.line == line && source.replays < made.replays {
                        (next.successors, next.latest) = (next.successors + 1, work.call);
                        flows.push(Flow::Succeeded(next));
                    }
                    if same_size {
                        made.inherit(next);
                    }
                }
            }
        }
        if let Some(product) = product {
            product.buffer.contents.is_derived.set(true);
            self.derived.insert(product.buffer.id(), made);
        }
    }
}
