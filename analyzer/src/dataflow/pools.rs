//! Who last wrote a range of a private pool. Graphs that share a pool put their temporaries over each other's outputs.
//!
//! Replays are not applied to the pool one by one. A read walks back through the latest replays to the one that
//! produced its value, and the next read of that value walks only through those that came since.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHasher};

use super::{GraphMemories, GraphMemory, Model};
use crate::knowledge::roles::Roles;
use crate::knowledge::{Basis, Mode, Operand};
use crate::model::graphs::PoolWrite;
use crate::model::{Buffer, Call, Graph, GraphId, MemoryId, Work};

const MOST_READS_KEPT: usize = 8;

/// A replay, or with no graph, eager work.
#[derive(Clone, Copy)]
pub struct Actor {
    pub graph: Option<GraphId>,
    pub call: Call,
}

/// A value that was read after another graph had written over it.
pub struct Overwritten {
    pub buffer: Rc<Buffer>,
    pub reader: Actor,
    pub producer: Actor,
    pub overwrite: Overwrite,
    /// The weaker of how the read and the overwrite are known.
    pub basis: Basis,
}

#[derive(Clone)]
pub struct Overwrite {
    pub graph: GraphId,
    pub replay: Call,
    pub node: Rc<Work>,
    basis: Basis,
}

/// What a read means to find.
#[derive(Clone, PartialEq, Eq)]
struct Meant {
    buffer: u64,
    range: Range<u64>,
    is_freed: bool,
    /// The reader certainly means this buffer. One that comes after its free may mean any that has had the address.
    is_certain: bool,
}

/// What such a read found, as of the event before `until`.
#[derive(Clone)]
struct Found {
    until: u64,
    producer: Option<Actor>,
    overwrite: Option<Overwrite>,
}

/// The last replay of a graph found nothing overwritten.
struct Clean {
    /// A hash of the graphs that had replayed since the one before.
    others: u64,
    /// The inputs that eager work had produced. With the same replays in between, only those can differ.
    eager_inputs: Vec<usize>,
}

#[derive(Default)]
pub struct Pools {
    found: FxHashMap<MemoryId, Vec<(Meant, Found)>>,
    clean: FxHashMap<GraphId, Clean>,
}

impl Pools {
    pub fn forget_graph(&mut self, graph: GraphId) {
        self.clean.remove(&graph);
    }

    pub fn forget_memory(&mut self, memory: MemoryId) {
        self.found.remove(&memory);
    }

    pub fn eager_read(&mut self, model: &Model, memories: &GraphMemories, work: &Work) -> Option<Box<Overwritten>> {
        // A copy of a whole segment saves whatever is there, and means no one value.
        if work.accesses.iter().any(|access| access.operand.end() > access.buffer.end()) {
            return None;
        }
        let reader = Actor { graph: None, call: work.call };
        work.trusted().filter(|access| access.buffer.is_pooled()).find_map(|access| {
            let found = self.find(model, memories, &access.buffer, &access.operand, false, &work.call)?;
            overwritten(found, &access.buffer, reader, work.basis(&access.operand))
        })
    }

    pub fn replay_read(
        &mut self,
        model: &Model,
        memories: &GraphMemories,
        graph: &Graph,
        replay: &Call,
    ) -> Option<Box<Overwritten>> {
        let inputs = &graph.footprint.pool_inputs;
        if inputs.is_empty() {
            return None;
        }
        let others = hash_of_recent_replays(model, graph, inputs.len());
        let clean = self.clean.remove(&graph.id).filter(|clean| Some(clean.others) == others);
        let is_managed = model.definitions.has_role(&graph.created, Roles::MANAGES_POOL);
        let mut eager_inputs = Vec::new();
        for &index in clean.as_ref().map_or(inputs, |clean| &clean.eager_inputs) {
            let input = &graph.operands()[index];
            let is_its_own = input.writes && input.buffer.capture == graph.capture;
            let (false, Some(used)) = (is_its_own, input.trusted_uses().next()) else { continue };
            let was_live = input.buffer.freed().is_none_or(|freed| freed.sequence > used.work.call.sequence);
            let found = self.find(model, memories, &input.buffer, &used.operand, was_live && !is_managed, replay);
            let Some(found) = found else { continue };
            if found.producer.is_none_or(|producer| producer.graph.is_none()) {
                eager_inputs.push(index);
            }
            let reader = Actor { graph: Some(graph.id), call: *replay };
            if let Some(overwritten) = overwritten(found, &input.buffer, reader, used.basis()) {
                return Some(overwritten);
            }
        }
        self.clean.extend(others.map(|others| (graph.id, Clean { others, eager_inputs })));
        None
    }

    /// `None` if the access may not be a read: an unknown kernel may be about to refill the buffer.
    fn find(
        &mut self,
        model: &Model,
        memories: &GraphMemories,
        buffer: &Buffer,
        operand: &Operand,
        is_certain: bool,
        now: &Call,
    ) -> Option<&Found> {
        if !matches!(operand.mode, Mode::Read | Mode::Update) || buffer.is_internal() {
            return None;
        }
        let memory = memories.of(buffer)?;
        let is_freed = buffer.freed().is_some();
        // A kernel's pointer has no length. One to the start of a buffer that it surely means stands for all of it.
        let is_whole = operand.bytes == 0 && operand.address == buffer.address && (is_certain || !is_freed);
        let range = operand.address..if is_whole { buffer.end() } else { operand.end() };
        let meant = Meant { buffer: buffer.id(), range, is_freed, is_certain };

        let kept = self.found.entry(memory.id).or_default();
        let earlier = kept.iter().position(|(each, _)| *each == meant).map(|position| kept.remove(position).1);
        let mut found = earlier.filter(|found| !memory.written_since(found.until - 1)).unwrap_or_else(|| {
            let producer = memory.last_write.map(|write| Actor { graph: None, call: write.call });
            Found { until: producer.map_or(0, |producer| producer.call.sequence) + 1, producer, overwrite: None }
        });
        found.catch_up(model, memory, buffer, &meant);
        found.until = now.sequence;
        if kept.len() == MOST_READS_KEPT {
            kept.remove(0);
        }
        kept.push((meant, found));
        kept.last().map(|(_, found)| found)
    }
}

impl Found {
    fn catch_up(&mut self, model: &Model, memory: &GraphMemory, buffer: &Buffer, meant: &Meant) {
        let mut latest = None;
        for graph in model.graphs.replayed_since(self.until - 1) {
            let Some(replay) = graph.last_replay.map(|replay| replay.call) else { continue };
            if produces(graph, model, memory, meant) {
                (self.producer, self.overwrite) = (Some(Actor { graph: Some(graph.id), call: replay }), None);
                break;
            }
            if latest.is_none() {
                let mut writes = graph.footprint.pool_writes_in(meant.range.clone());
                let write = writes.find(|write| is_another_value(model, graph, write, buffer, meant));
                latest =
                    write.map(|it| Overwrite { graph: graph.id, replay, node: it.writer.clone(), basis: it.basis() });
            }
        }
        self.overwrite = latest.or(self.overwrite.take());
    }
}

fn produces(graph: &Graph, model: &Model, memory: &GraphMemory, meant: &Meant) -> bool {
    match graph.footprint.pool_write_at(meant.range.start) {
        Some(write) if write.buffer.graph_memory.get() == Some(memory.id) => {
            !meant.is_certain || write.buffer.id() == meant.buffer
        }
        _ => memory.operands_of(graph.id, model.graphs).any(|operand| operand.may_write),
    }
}

/// An output that is held weakly looks freed too. So unless the reader's buffer is certain, a block that outlived its
/// capture counts only if its own graph consumed it, and the reader holds a live buffer that was put in its place.
fn is_another_value(model: &Model, graph: &Graph, write: &PoolWrite, buffer: &Buffer, meant: &Meant) -> bool {
    let is_replaced = write.buffer.freed().is_some_and(|freed| freed.sequence < buffer.allocated.sequence);
    let is_managed = || model.definitions.has_role(&graph.created, Roles::MANAGES_POOL);
    meant.is_certain
        || write.buffer.is_temporary()
        || (is_replaced && write.consumed && !meant.is_freed && !is_managed())
}

fn overwritten(found: &Found, buffer: &Rc<Buffer>, reader: Actor, read: Basis) -> Option<Box<Overwritten>> {
    let (producer, overwrite) = (found.producer?, found.overwrite.clone()?);
    Some(Box::new(Overwritten {
        buffer: buffer.clone(),
        reader,
        producer,
        basis: read.min(overwrite.basis),
        overwrite,
    }))
}

/// `None` if more than `most` graphs have replayed since `graph` did: looking at its inputs is then less work.
fn hash_of_recent_replays(model: &Model, graph: &Graph, most: usize) -> Option<u64> {
    let mut hasher = FxHasher::default();
    let mut recent = model.graphs.replayed_since(graph.last_sequence().saturating_sub(1));
    recent.by_ref().take(most).chain([graph]).for_each(|each| (each.id, each.revision).hash(&mut hasher));
    recent.next().is_none().then(|| hasher.finish())
}
