//! How the memory behind a graph's operand has ended: with its allocation, or with the backing of its mapping.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{GraphMemories, GraphMemory, Model};
use crate::knowledge::Mode;
use crate::model::graphs::{GraphOperand, OperandRef, Use};
use crate::model::memory::Mapping;
use crate::model::{Buffer, Call, Graph, GraphId};

/// A replay looks again at this many dead operands, on average. A graph with more is looked at less often.
const RECHECKS_PER_REPLAY: u64 = 64;

pub enum End {
    /// `owner` has the address now.
    Freed {
        free: Call,
        owner: Option<Rc<Buffer>>,
    },
    Unmapped {
        unmap: Call,
    },
    /// The range came back with other memory, and nothing has written the buffer since.
    Remapped {
        unmap: Call,
        map: Call,
    },
}

impl End {
    /// The call that took the memory's backing away, if that is how it ended.
    pub fn unmap(&self) -> Option<&Call> {
        match self {
            Self::Freed { .. } => None,
            Self::Unmapped { unmap } | Self::Remapped { unmap, .. } => Some(unmap),
        }
    }
}

pub struct DeadUse {
    index: usize,
    pub buffer: Rc<Buffer>,
    pub used: Use,
    pub end: End,
}

pub struct DeadReplay {
    pub graph: GraphId,
    pub replay: Call,
    pub uses: Vec<DeadUse>,
    /// The replays that this stands for: itself, and those since the graph was last looked at.
    pub replays: u64,
}

/// The operands of a graph whose memory had ended. Later replays look at them again, as they may have new owners.
struct DeadOperands {
    operands: Vec<OperandRef>,
    replays_since: u64,
}

#[derive(Default)]
pub struct Ends {
    dead: FxHashMap<GraphId, DeadOperands>,
}

impl Ends {
    pub fn forget(&mut self, graph: GraphId) {
        self.dead.remove(&graph);
    }

    pub fn follow_replay(
        &mut self,
        model: &Model,
        memories: &GraphMemories,
        graph: &Graph,
        replay: &Call,
    ) -> Option<DeadReplay> {
        let has_new = graph.changed_ports.iter().any(|&index| dead_use(model, memories, graph, index).is_some());
        let mut replays = 1;
        match self.dead.get_mut(&graph.id) {
            Some(dead) => {
                dead.replays_since += 1;
                replays = dead.replays_since;
                if !has_new && replays * RECHECKS_PER_REPLAY < dead.operands.len() as u64 {
                    return None;
                }
            }
            None if !has_new => return None,
            None => {}
        }
        let uses = self.dead_uses(model, memories, graph);
        if uses.is_empty() {
            self.forget(graph.id);
            return None;
        }
        let operands = uses.iter().map(|each| graph.operand_ref(each.index)).collect();
        self.dead.insert(graph.id, DeadOperands { operands, replays_since: 0 });
        Some(DeadReplay { graph: graph.id, replay: *replay, uses, replays })
    }

    pub fn dead_uses(&self, model: &Model, memories: &GraphMemories, graph: &Graph) -> Vec<DeadUse> {
        let earlier = self.dead.get(&graph.id).into_iter().flat_map(|dead| &dead.operands);
        let earlier = earlier.filter(|each| each.resolve(model.graphs).is_some()).map(OperandRef::index);
        let mut indexes: Vec<_> = earlier.chain(graph.changed_ports.iter().copied()).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().filter_map(|index| dead_use(model, memories, graph, index)).collect()
    }
}

fn dead_use(model: &Model, memories: &GraphMemories, graph: &Graph, index: usize) -> Option<DeadUse> {
    let operand = graph.operands().get(index)?;
    let (buffer, memory) = (&operand.buffer, memories.get(operand.memory())?);
    let dead = |used: &Use, end| DeadUse { index, buffer: buffer.clone(), used: used.clone(), end };
    if let Some(free) = free_of(model, memory, buffer) {
        let used = operand.trusted_uses().next()?;
        return Some(dead(used, End::Freed { free, owner: model.memory.owner(used.operand.address).cloned() }));
    }
    if !memory.was_unmapped {
        return None;
    }
    operand.trusted_uses().find_map(|used| {
        let mapping = model.memory.mappings.at(used.operand.address)?;
        match (mapping.unmapped, mapping.emptied) {
            (Some(unmap), _) => Some(dead(used, End::Unmapped { unmap })),
            (None, Some(unmap)) if needs_lost_contents(model, memory, operand, used, mapping, &unmap) => {
                Some(dead(used, End::Remapped { unmap, map: mapping.mapped }))
            }
            _ => None,
        }
    })
}

/// A block that is freed inside a private pool stays the graph's until the pool itself goes back to the driver.
fn free_of(model: &Model, memory: &GraphMemory, buffer: &Buffer) -> Option<Call> {
    let Some(free) = buffer.freed() else { return memory.released };
    let stays_in_pool = (buffer.is_pooled() && !buffer.awaits_replay.get()) || model.memory.is_private(buffer.address);
    (memory.released.is_some() || !stays_in_pool).then_some(free)
}

fn needs_lost_contents(
    model: &Model,
    memory: &GraphMemory,
    operand: &GraphOperand,
    used: &Use,
    mapping: &Mapping,
    unmap: &Call,
) -> bool {
    let buffer = &operand.buffer;
    let had_contents = buffer.allocated.sequence < unmap.sequence && buffer.last_write().is_some();
    // A cache that starts empty and is kept by the graph's own kernels needs no refill.
    let may_be_a_cache = used.operand.mode == Mode::Unknown && (buffer.is_zeroed() || !buffer.is_initialized());
    let mapped = mapping.mapped.sequence;
    let is_refilled = || {
        memory.written_since(mapped)
            || memory.operands(model.graphs).any(|(graph, each)| each.writes && graph.last_sequence() > mapped)
    };
    operand.is_input() && !buffer.is_internal() && had_contents && !may_be_a_cache && !is_refilled()
}
