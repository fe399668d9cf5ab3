//! The memory that a graph touches, summed up once so that a replay need not look at its nodes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Content, Node};
use crate::model::{Buffer, Mode, Operand, PlaceId, Work};

/// One node's use of a buffer.
#[derive(Clone, Debug)]
pub struct Use {
    pub operand: Operand,
    pub work: Rc<Work>,
}

/// A buffer through which a graph meets the world: an input, an output or state.
#[derive(Debug)]
pub struct Port {
    pub buffer: Rc<Buffer>,
    pub place: PlaceId,
    /// In the order of the nodes, without repeats.
    pub uses: Vec<Use>,
    /// The graph may depend on what the buffer held before the replay.
    pub reads: bool,
    /// The graph is known to write it.
    pub writes: bool,
    pub may_write: bool,
}

impl Port {
    pub fn trusted_uses(&self) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(|each| each.operand.trusted)
    }

    /// The first use that is known to share memory with `operand` and whose mode passes `wanted`.
    pub fn use_of(&self, operand: &Operand, wanted: impl Fn(Mode) -> bool) -> Option<&Use> {
        self.trusted_uses().find(|each| wanted(each.operand.mode) && each.operand.overlaps(operand))
    }

    /// The first use that writes it. Where the kernels do not tell, memory that nothing else has filled must be theirs to fill.
    pub fn writer(&self) -> Option<&Use> {
        let fills =
            |each: &Use| self.buffer.filled_by.get().is_none_or(|kernel| kernel == each.work.action.kernel_name());
        let known = self.trusted_uses().find(|each| each.operand.mode.writes());
        known.or_else(|| {
            self.trusted_uses()
                .find(|each| each.operand.mode == Mode::Unknown && fills(each) && !self.buffer.is_foreign())
        })
    }

    /// Read, and not known to be written.
    pub fn is_input(&self) -> bool {
        self.reads && !self.writes && self.trusted_uses().next().is_some()
    }
}

/// What a graph leaves in a range of a private pool.
#[derive(Clone, Debug)]
pub struct Residue {
    end: u64,
    pub buffer: Rc<Buffer>,
    pub writer: Rc<Work>,
    /// A later node of the same graph reads it.
    pub consumed: bool,
}

#[derive(Default)]
pub struct Footprint {
    pub ports: Vec<Port>,
    /// Copies from or to host memory that is not pinned.
    pub pageable: Vec<Use>,
    /// Bytes of private pools that it writes, temporaries included.
    pub pool_bytes: u64,
    /// It changes memory that it also reads, so a replay matters even when no output is read.
    pub stateful: bool,
    /// It reads host memory, whose writes the trace cannot show.
    pub reads_host: bool,
    /// The ports that it reads from private pools: other graphs' outputs, mostly.
    pub pool_inputs: Vec<usize>,
    pub(in crate::model) ordering: Vec<Content>,
    residues: BTreeMap<u64, Residue>,
}

impl Footprint {
    /// `watch` is called for each port, with its index, and gives its place.
    pub(super) fn of(nodes: &[Node], mut watch: impl FnMut(&Rc<Buffer>, usize) -> PlaceId) -> Self {
        let mut footprint = Self::default();
        let mut ports = FxHashMap::default();
        let mut seen = rustc_hash::FxHashSet::default();
        for node in nodes {
            if matches!(node.content, Content::EventRecord(_) | Content::EventWait(_) | Content::OpaqueWait) {
                footprint.ordering.push(node.content.clone());
            }
            let Some(work) = node.work() else { continue };
            if let crate::model::Action::Copy { pageable: Some(operand), .. } = work.action {
                footprint.pageable.push(Use { operand, work: work.clone() });
            }
            // A node reads its inputs before it writes its outputs.
            let (writes, reads): (Vec<_>, Vec<_>) =
                work.accesses.iter().partition(|each| each.operand.mode == Mode::Write);
            for access in reads.into_iter().chain(writes) {
                let (buffer, mut operand) = (&access.buffer, access.operand);
                operand.trusted &= !node.conditional;
                if !seen.insert((buffer.id(), operand.address, operand.bytes, operand.mode, operand.trusted)) {
                    continue;
                }
                if buffer.is_pooled() && operand.trusted && operand.mode.writes() {
                    footprint.leave(buffer, work);
                } else if let Some(residue) = footprint.residues.get_mut(&buffer.address) {
                    residue.consumed |= operand.trusted && Rc::ptr_eq(&residue.buffer, buffer);
                }
                if buffer.is_pooled() && buffer.is_temporary() {
                    continue;
                }
                let index = *ports.entry(buffer.id()).or_insert(footprint.ports.len());
                if index == footprint.ports.len() {
                    let (buffer, place) = (buffer.clone(), watch(buffer, index));
                    footprint.ports.push(Port {
                        buffer,
                        place,
                        uses: Vec::new(),
                        reads: false,
                        writes: false,
                        may_write: false,
                    });
                }
                let port = &mut footprint.ports[index];
                port.reads |= operand.mode.may_read() && !port.writes;
                port.writes |= operand.trusted && operand.mode.writes();
                port.may_write |= operand.mode.may_write();
                port.uses.push(Use { operand, work: work.clone() });
            }
        }
        footprint.pool_bytes =
            footprint.residues.iter().map(|(start, residue)| residue.end - start).fold(0, u64::saturating_add);
        footprint.stateful = footprint.ports.iter().any(|port| port.reads && port.writes && !port.buffer.is_internal());
        let inputs = || {
            footprint.ports.iter().enumerate().filter(|(_, port)| port.reads && port.trusted_uses().next().is_some())
        };
        footprint.reads_host = !footprint.pageable.is_empty() || inputs().any(|(_, port)| port.buffer.is_host());
        footprint.pool_inputs = inputs().filter(|(_, port)| port.buffer.is_pooled()).map(|(index, _)| index).collect();
        footprint
    }

    /// Notes that `buffer` is written after whatever shared its addresses.
    fn leave(&mut self, buffer: &Rc<Buffer>, writer: &Rc<Work>) {
        let (start, end) = (buffer.address, buffer.end());
        if let Some(tail) = self.residue_at(end).cloned() {
            self.residues.insert(end, tail);
        }
        if let Some((_, head)) = self.residues.range_mut(..start).next_back() {
            head.end = head.end.min(start);
        }
        self.residues.extract_if(start..end, |_, _| true).for_each(drop);
        self.residues.insert(start, Residue { end, buffer: buffer.clone(), writer: writer.clone(), consumed: false });
    }

    /// The last thing that the graph writes at `address` of a private pool.
    pub fn residue_at(&self, address: u64) -> Option<&Residue> {
        self.residues.range(..=address).next_back().map(|(_, residue)| residue).filter(|residue| address < residue.end)
    }

    /// Everything that the graph leaves in private pools, with its range.
    pub fn residues(&self) -> impl Iterator<Item = (Range<u64>, &Residue)> {
        self.residues.iter().map(|(&start, residue)| (start..residue.end, residue))
    }

    /// What the graph leaves in some part of `range`.
    pub fn residues_in(&self, range: Range<u64>) -> impl Iterator<Item = &Residue> {
        let start = range.start;
        self.residues
            .range(..range.end)
            .rev()
            .map(|(_, residue)| residue)
            .take_while(move |residue| residue.end > start)
    }
}
