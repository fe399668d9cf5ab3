//! The memory that a graph touches, summed up once so that a replay need not look at its nodes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Content, GraphOperand, Node, Use};
use crate::knowledge::{Basis, Mode, Operand};
use crate::model::{Action, Buffer, MemoryId, Work};

/// The last thing that a graph writes in a range of a private pool.
#[derive(Clone, Debug)]
pub struct PoolWrite {
    end: u64,
    pub buffer: Rc<Buffer>,
    pub writer: Rc<Work>,
    /// A later node of the same graph reads it.
    pub consumed: bool,
}

impl PoolWrite {
    /// How it is known to be a write. A guess is confirmed when a later node reads what it wrote.
    pub(crate) fn basis(&self) -> Basis {
        if self.consumed {
            return Basis::Known;
        }
        let own = self.writer.trusted().filter(|access| Rc::ptr_eq(&access.buffer, &self.buffer));
        let writes = own.filter(|access| access.operand.mode.writes());
        writes.map(|access| self.writer.basis(&access.operand)).max().unwrap_or(Basis::Guessed)
    }
}

#[derive(Default)]
pub struct Footprint {
    pub ports: Vec<GraphOperand>,
    /// Copies from or to host memory that is not pinned.
    pub pageable: Vec<Use>,
    /// Bytes of private pools that it writes, temporaries included.
    pub pool_bytes: u64,
    /// It changes memory that it also reads, so a replay matters even when no output is read.
    pub stateful: bool,
    /// It reads host memory, whose writes the trace cannot show.
    pub reads_host: bool,
    /// The operands that it reads from private pools: other graphs' outputs, mostly.
    pub pool_inputs: Vec<usize>,
    /// The nodes that wait for or signal something outside the graph. They cut a replay into segments.
    pub(crate) ordering: Vec<Content>,
    /// By the sequence of a node's call: the first and last segment that run it. Empty if there is only one.
    segments: FxHashMap<u64, (usize, usize)>,
    pool_writes: BTreeMap<u64, PoolWrite>,
    /// The operands behind `stateful` and `reads_host`.
    state: FxHashSet<usize>,
    host_inputs: FxHashSet<usize>,
}

impl Footprint {
    /// `watch` is called for each operand, with its index, and gives its memory.
    pub(super) fn of(nodes: &[Node], mut watch: impl FnMut(&Rc<Buffer>, usize) -> MemoryId) -> Self {
        let mut footprint = Self::default();
        let is_segmented = nodes.iter().any(Node::orders);
        let (mut indexes, mut seen) = (FxHashMap::default(), FxHashSet::default());
        for node in nodes {
            let segment = footprint.ordering.len();
            if node.orders() {
                footprint.ordering.push(node.content.clone());
            }
            let Some(work) = node.work() else { continue };
            if is_segmented {
                footprint.segments.entry(work.call.sequence).or_insert((segment, segment)).1 = segment;
            }
            if let Action::Copy { pageable: Some(operand), .. } = work.action {
                footprint.pageable.push(Use { operand, work: work.clone() });
            }
            for (buffer, operand) in accesses_in_order(node) {
                if !seen.insert((buffer.id(), operand.address, operand.bytes, operand.mode, operand.trusted, segment)) {
                    continue;
                }
                if buffer.is_pooled() && operand.trusted && operand.mode.writes() {
                    footprint.write_pool(buffer, work);
                } else if let Some(write) = footprint.pool_writes.get_mut(&buffer.address) {
                    write.consumed |= operand.trusted && Rc::ptr_eq(&write.buffer, buffer);
                }
                if buffer.is_pooled() && buffer.is_temporary() {
                    continue;
                }
                let index = *indexes.entry(buffer.id()).or_insert(footprint.ports.len());
                if index == footprint.ports.len() {
                    footprint.ports.push(GraphOperand::new(buffer, watch(buffer, index)));
                }
                footprint.ports[index].add(operand, work);
            }
        }
        let pool_bytes = footprint.pool_writes().map(|(range, _)| range.end - range.start);
        footprint.pool_bytes = pool_bytes.fold(0, u64::saturating_add);
        footprint.reads_host = !footprint.pageable.is_empty();
        for index in 0..footprint.ports.len() {
            footprint.classify(index);
            let operand = &footprint.ports[index];
            if operand.buffer.is_pooled() && operand.is_surely_used_as_input() {
                footprint.pool_inputs.push(index);
            }
        }
        footprint
    }

    /// Brings the flags that sum up all operands in line with the one at `index`.
    pub(super) fn classify(&mut self, index: usize) {
        let operand = &self.ports[index];
        let is_host_input = operand.buffer.is_host() && operand.is_surely_used_as_input();
        for (set, is_member) in [(&mut self.state, operand.is_state()), (&mut self.host_inputs, is_host_input)] {
            if is_member {
                set.insert(index);
            } else {
                set.remove(&index);
            }
        }
        self.stateful = !self.state.is_empty();
        self.reads_host = !self.pageable.is_empty() || !self.host_inputs.is_empty();
    }

    /// The first and the last segment in which `work` runs, if the graph has several.
    pub(super) fn segments_of(&self, work: &Work) -> Option<(usize, usize)> {
        self.segments.get(&work.call.sequence).copied()
    }

    /// Notes that `buffer` is written after whatever shared its addresses.
    fn write_pool(&mut self, buffer: &Rc<Buffer>, writer: &Rc<Work>) {
        let (start, end) = (buffer.address, buffer.end());
        if let Some(tail) = self.pool_write_at(end).cloned() {
            self.pool_writes.insert(end, tail);
        }
        if let Some((_, head)) = self.pool_writes.range_mut(..start).next_back() {
            head.end = head.end.min(start);
        }
        self.pool_writes.extract_if(start..end, |_, _| true).for_each(drop);
        let write = PoolWrite { end, buffer: buffer.clone(), writer: writer.clone(), consumed: false };
        self.pool_writes.insert(start, write);
    }

    /// The last thing that the graph writes at `address` of a private pool.
    pub fn pool_write_at(&self, address: u64) -> Option<&PoolWrite> {
        self.pool_writes.range(..=address).next_back().map(|(_, write)| write).filter(|write| address < write.end)
    }

    /// Everything that the graph leaves in private pools, with its range.
    pub fn pool_writes(&self) -> impl Iterator<Item = (Range<u64>, &PoolWrite)> {
        self.pool_writes.iter().map(|(&start, write)| (start..write.end, write))
    }

    /// What the graph leaves in some part of `range`.
    pub fn pool_writes_in(&self, range: Range<u64>) -> impl Iterator<Item = &PoolWrite> {
        let writes = self.pool_writes.range(..range.end).rev().map(|(_, write)| write);
        writes.take_while(move |write| write.end > range.start)
    }
}

/// A node reads its inputs before it writes its outputs. One that may not run has no trusted pointer.
pub(super) fn accesses_in_order(node: &Node) -> impl Iterator<Item = (&Rc<Buffer>, Operand)> {
    let accesses = node.work().map_or(&[][..], |work| &work.accesses);
    let with = move |is_write| accesses.iter().filter(move |each| (each.operand.mode == Mode::Write) == is_write);
    with(false).chain(with(true)).map(|access| {
        let trusted = access.operand.trusted && !node.conditional;
        (&access.buffer, Operand { trusted, ..access.operand })
    })
}
