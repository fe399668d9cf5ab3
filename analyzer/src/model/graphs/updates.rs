//! Changes to an executable graph's nodes. Setting one node before each replay must not cost in proportion to the graph.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::accesses_in_order;
use super::{Content, Footprint, Graph, GraphOperand, Node, OperandRef};
use crate::model::{Action, Buffer, MemoryId};

/// What has changed since the footprint was brought up to date.
#[derive(Default)]
pub struct Updates {
    pub any: bool,
    /// The footprint has to be built anew.
    pub rebuild: bool,
    /// Otherwise only these buffers' operands have, by the buffer's id.
    buffers: BTreeMap<u64, Rc<Buffer>>,
    /// Made at the first change to a single node, since most graphs have none.
    index: Option<Box<Index>>,
}

struct Index {
    /// The position of each node whose handle is known.
    nodes: FxHashMap<u64, usize>,
    /// By the buffer's id: the nodes that use it, and its operand.
    users: FxHashMap<u64, BTreeSet<usize>>,
    operands: FxHashMap<u64, usize>,
    /// Operands that no node uses any more.
    vacant: Vec<usize>,
}

impl Index {
    fn of(nodes: &[Node], footprint: &Footprint) -> Self {
        let mut users: FxHashMap<u64, BTreeSet<usize>> = FxHashMap::default();
        for (position, node) in nodes.iter().enumerate() {
            for (buffer, _) in accesses_in_order(node) {
                users.entry(buffer.id()).or_default().insert(position);
            }
        }
        let named = nodes.iter().enumerate().rev().filter(|(_, node)| node.has_handle());
        let operands = footprint.ports.iter().enumerate().map(|(index, operand)| (operand.buffer.id(), index));
        Self {
            nodes: named.map(|(position, node)| (node.handle, position)).collect(),
            users,
            operands: operands.collect(),
            vacant: Vec::new(),
        }
    }
}

impl Updates {
    pub fn everything() -> Self {
        Self { any: true, rebuild: true, ..Self::default() }
    }
}

impl Graph {
    /// Applies `change` to the node with `handle`, and returns its position.
    pub(super) fn change_node(&mut self, handle: u64, change: impl FnOnce(&mut Node)) -> Option<usize> {
        let Self { nodes, footprint, updates, .. } = self;
        let index = updates.index.get_or_insert_with(|| Box::new(Index::of(nodes, footprint)));
        let Some(&position) = index.nodes.get(&handle) else {
            // It is one of the nodes whose handles were never seen, so none of those can be believed.
            for node in nodes.iter_mut().filter(|node| !node.has_handle()) {
                updates.rebuild |= node.content.doubt();
            }
            updates.any = true;
            return None;
        };
        let old = nodes[position].clone();
        change(&mut nodes[position]);
        let new = &nodes[position];
        updates.any = true;
        updates.rebuild |= !has_only_operands(&old) || !has_only_operands(new);
        for (one, other) in [(&old, new), (new, &old)] {
            for (buffer, operand) in accesses_in_order(one) {
                if !accesses_in_order(other).any(|(same, each)| same.id() == buffer.id() && each == operand) {
                    updates.rebuild |= buffer.is_pooled() || !footprint.ordering.is_empty();
                    updates.buffers.insert(buffer.id(), buffer.clone());
                }
            }
        }
        for (buffer, _) in accesses_in_order(&old) {
            index.users.entry(buffer.id()).or_default().remove(&position);
        }
        for (buffer, _) in accesses_in_order(new) {
            index.users.entry(buffer.id()).or_default().insert(position);
        }
        Some(position)
    }

    /// Brings the footprint up to date with the nodes. `watch` is told of each new operand, and gives its memory.
    /// Returns the operands that are gone.
    pub(crate) fn refresh(
        &mut self,
        mut watch: impl FnMut(&Rc<Buffer>, OperandRef) -> MemoryId,
    ) -> Vec<(MemoryId, OperandRef)> {
        if !std::mem::take(&mut self.updates.any) {
            return Vec::new();
        }
        self.revision += 1;
        if !self.updates.rebuild {
            return self.refresh_operands(watch);
        }
        let gone = self.memories().collect();
        self.builds += 1;
        self.footprint = Footprint::of(&self.nodes, |buffer, index| watch(buffer, self.operand_ref(index)));
        self.changed_ports = (0..self.operands().len()).collect();
        self.updates = Updates::default();
        gone
    }

    fn refresh_operands(
        &mut self,
        mut watch: impl FnMut(&Rc<Buffer>, OperandRef) -> MemoryId,
    ) -> Vec<(MemoryId, OperandRef)> {
        let mut gone = Vec::new();
        let Some(mut index) = self.updates.index.take() else { return gone };
        for (id, buffer) in std::mem::take(&mut self.updates.buffers) {
            if let Some(old) = index.operands.remove(&id) {
                let memory = self.operands()[old].memory();
                gone.push((memory, self.operand_ref(old)));
                self.set_operand(old, GraphOperand::new(&buffer, memory));
            }
            let users = index.users.remove(&id).unwrap_or_default();
            if users.is_empty() {
                continue;
            }
            let slot = index.vacant.pop().unwrap_or(self.operands().len());
            let mut operand = GraphOperand::new(&buffer, watch(&buffer, self.operand_ref(slot)));
            let mut seen = FxHashSet::default();
            for node in users.iter().map(|&position| &self.nodes[position]) {
                for (_, each) in accesses_in_order(node).filter(|(used, _)| used.id() == id) {
                    if let Some(work) = node.work()
                        && seen.insert((each.address, each.bytes, each.mode, each.trusted))
                    {
                        operand.add(each, work);
                    }
                }
            }
            self.set_operand(slot, operand);
            self.changed_ports.push(slot);
            index.operands.insert(id, slot);
            index.users.insert(id, users);
        }
        if !gone.is_empty() {
            self.changed_ports.retain(|&slot| !self.footprint.ports[slot].uses.is_empty());
            index.vacant.extend(gone.iter().map(|(_, operand)| operand.index()));
        }
        self.updates.index = Some(index);
        gone
    }

    fn set_operand(&mut self, index: usize, operand: GraphOperand) {
        match self.footprint.ports.get_mut(index) {
            Some(slot) => *slot = operand,
            None => self.footprint.ports.push(operand),
        }
        self.footprint.classify(index);
    }
}

/// Whether the node adds nothing to a footprint but uses of buffers.
fn has_only_operands(node: &Node) -> bool {
    matches!(&node.content, Content::Work(work) if !matches!(work.action, Action::Copy { pageable: Some(_), .. }))
}
