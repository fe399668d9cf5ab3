//! A bounded log of a process's work, kept as cheaply as possible until the trace ends.

use std::collections::VecDeque;
use std::rc::Rc;

use graphwatch_protos::trace::event::Kind;
use rustc_hash::FxHashMap;

use super::Comparison;
use crate::knowledge::Operand;
use crate::knowledge::roles::Roles;
use crate::model::{Access, Action, Call, Definitions, Effect, Graph, GraphId, Graphs, StackId, Step, Work};

/// Until the first replay, a quarter of the limit is kept, in this many full segments.
const OLDER_SEGMENTS: usize = 8;

/// An access without its `Buffer`, whose memory the model reuses.
#[derive(Clone, Copy)]
pub struct PlainAccess {
    pub operand: Operand,
    /// The buffer's id, start and size.
    pub buffer: u64,
    pub base: u64,
    pub size: u64,
    pub allocated: StackId,
    pub is_pooled: bool,
    pub is_foreign: bool,
    pub is_internal: bool,
    pub is_one_value: bool,
}

impl PlainAccess {
    #[inline]
    pub fn of(Access { operand, buffer }: &Access) -> Self {
        Self {
            operand: *operand,
            buffer: buffer.id(),
            base: buffer.address,
            size: buffer.bytes,
            allocated: buffer.allocated.stack,
            is_pooled: buffer.is_pooled(),
            is_foreign: buffer.is_foreign(),
            is_internal: buffer.is_internal(),
            is_one_value: buffer.is_one_value(),
        }
    }
}

/// One version of a graph's nodes.
pub struct Snapshot {
    pub id: GraphId,
    pub created: Call,
    pub nodes: Vec<Rc<Work>>,
    /// The program updates its nodes, some may not run, or a runtime checks it before each replay.
    pub is_adaptive: bool,
    work: usize,
    revision: u32,
    is_tuning: bool,
}

pub struct NewGraph {
    pub id: GraphId,
    pub created: Call,
    /// The buffers that only its replays can fill, each with the call of its node.
    pub outputs: Vec<(u64, Call)>,
    /// What it leaves in blocks that were freed during the capture. A weak reference to an output is such a block.
    pub leftovers: Vec<PlainAccess>,
}

pub enum Entry {
    /// With the count of its accesses.
    Ran(Call, Action, usize),
    Instantiated(Box<NewGraph>),
    Replayed(Call, Rc<Snapshot>),
    /// The next copy or replay finds other contents at this host address than the last one did.
    HostWrote(u64),
}

#[derive(Default)]
struct Segment {
    entries: Vec<Entry>,
    accesses: Vec<PlainAccess>,
    /// Launches, copies and nodes.
    work: usize,
    has_graphs: bool,
}

#[derive(Default)]
pub struct Journal {
    older: VecDeque<Segment>,
    newer: Segment,
    most_work: usize,
    /// Until the first replay only the latest work is kept.
    is_waiting: bool,
    has_dropped: bool,
    is_full: bool,
    /// It was already full when the comparison was last refreshed.
    is_settled: bool,
    snapshots: FxHashMap<GraphId, Rc<Snapshot>>,
}

impl Journal {
    pub fn from_the_start(most_work: usize) -> Self {
        Self { most_work, ..Self::default() }
    }

    pub fn around_first_replay(most_work: usize) -> Self {
        Self { most_work, is_waiting: true, ..Self::default() }
    }

    /// It takes no work.
    pub fn closed() -> Self {
        Self { is_full: true, ..Self::default() }
    }

    /// Whether a graph was made or replayed in the work that is kept.
    pub fn has_graphs(&self) -> bool {
        self.segments().any(|segment| segment.has_graphs)
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.older.iter().chain([&self.newer])
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn is_whole(&self) -> bool {
        !self.is_full && !self.has_dropped
    }

    pub fn describe_limit(&self) -> String {
        format!("graphs were compared with eager steps only over about {} launches and replayed nodes", self.most_work)
    }

    /// Each entry with its accesses.
    pub fn entries(&self) -> impl Iterator<Item = (&Entry, &[PlainAccess])> {
        self.segments().flat_map(|segment| {
            segment.entries.iter().scan(segment.accesses.as_slice(), |rest, entry| {
                let count = if let Entry::Ran(_, _, count) = entry { *count } else { 0 };
                Some((entry, rest.split_off(..count)?))
            })
        })
    }

    #[inline(always)]
    pub fn follow(&mut self, step: &Step, graphs: &Graphs, definitions: &Definitions) {
        match &step.effect {
            _ if self.is_full => {}
            Effect::Ran(work, _) => self.add_work(work),
            Effect::Instantiated(id) => graphs.get(*id).into_iter().for_each(|graph| self.add_graph(graph)),
            Effect::Replayed(id, _) => {
                graphs.get(*id).into_iter().for_each(|graph| self.add_replay(graph, &step.call, definitions));
            }
            Effect::GraphDestroyed(id) => drop(self.snapshots.remove(id)),
            Effect::Allocated(_) | Effect::Freed(_) => {}
            _ => {
                if let Some(Kind::HostMemoryChange(change)) = &step.event.kind {
                    self.add(Entry::HostWrote(change.address), 1);
                }
            }
        }
    }

    /// The accesses go to cold memory, and come last so that copying the entry does not wait for those stores.
    #[inline]
    fn add_work(&mut self, work: &Work) {
        self.newer.entries.push(Entry::Ran(work.call, work.action.clone(), work.accesses.len()));
        self.newer.accesses.extend(work.accesses.iter().map(PlainAccess::of));
        self.count(weight(work));
    }

    fn add(&mut self, entry: Entry, work: usize) {
        self.newer.entries.push(entry);
        self.count(work);
    }

    #[inline]
    fn count(&mut self, work: usize) {
        self.newer.work += work;
        if self.is_waiting && self.newer.work >= self.most_work / 4 / OLDER_SEGMENTS {
            self.begin_segment();
        }
        self.is_full = self.newer.work >= self.most_work;
    }

    /// Takes over the memory of the oldest segment, if that is now one too many.
    #[cold]
    fn begin_segment(&mut self) {
        let room = (self.newer.entries.capacity(), self.newer.accesses.capacity());
        self.older.push_back(std::mem::take(&mut self.newer));
        if self.older.len() > OLDER_SEGMENTS
            && let Some(Segment { mut entries, mut accesses, .. }) = self.older.pop_front()
        {
            entries.clear();
            accesses.clear();
            (self.newer, self.has_dropped) = (Segment { entries, accesses, ..Segment::default() }, true);
        }
        self.newer.entries.reserve_exact(room.0);
        self.newer.accesses.reserve_exact(room.1);
    }

    #[cold]
    fn add_graph(&mut self, graph: &Graph) {
        self.newer.has_graphs = true;
        let made = graph.operands().iter().filter(|operand| {
            let buffer = &operand.buffer;
            buffer.capture.is_some() && buffer.capture == graph.capture && buffer.last_write().is_none()
        });
        let outputs = made.filter_map(|operand| Some((operand.buffer.id(), operand.writer()?.work.call)));
        let outputs: Vec<_> = outputs.collect();
        let freed = graph.footprint.pool_writes().map(|(_, write)| write).filter(|write| write.buffer.is_temporary());
        let leftovers =
            freed.filter_map(|write| write.writer.trusted().find(|it| Rc::ptr_eq(&it.buffer, &write.buffer)));
        let leftovers: Vec<_> = leftovers.map(PlainAccess::of).collect();
        let work = 1 + (outputs.len() + leftovers.len()) / 8;
        self.add(
            Entry::Instantiated(NewGraph { id: graph.id, created: graph.created, outputs, leftovers }.into()),
            work,
        );
    }

    #[cold]
    fn add_replay(&mut self, graph: &Graph, replay: &Call, definitions: &Definitions) {
        if self.snapshots.get(&graph.id).is_none_or(|known| known.revision != graph.revision) {
            let is_checked = definitions.has_role(replay, Roles::CHECKS_ADDRESSES);
            let nodes: Vec<_> = graph.nodes.iter().filter_map(|node| node.work().cloned()).collect();
            let snapshot = Snapshot {
                work: 1 + nodes.iter().map(|node| weight(node)).sum::<usize>(),
                id: graph.id,
                created: graph.created,
                nodes,
                is_adaptive: is_checked || graph.revision > 1 || graph.nodes.iter().any(|node| node.conditional),
                revision: graph.revision,
                is_tuning: definitions.origins(replay).is_autotuner(),
            };
            self.snapshots.insert(graph.id, Rc::new(snapshot));
        }
        let snapshot = self.snapshots[&graph.id].clone();
        let work = snapshot.work;
        if snapshot.is_tuning {
            return;
        }
        (self.newer.has_graphs, self.is_waiting) = (true, false);
        match work > self.most_work {
            true => self.is_full = true,
            false => self.add(Entry::Replayed(*replay, snapshot), work),
        }
    }
}

/// For a trace that is judged while it grows.
impl Comparison {
    /// Lets the next `outcome` compare again. With `only_if_settled` it finds nothing until the journal is full, since a
    /// later step could still explain a difference.
    pub fn refresh(&mut self, only_if_settled: bool) {
        if !std::mem::replace(&mut self.journal.is_settled, self.journal.is_full) {
            self.outcome.take();
            if only_if_settled && !self.journal.is_full {
                self.outcome.get_or_init(Default::default);
            }
        }
    }

    /// What follows is no step of the same loop, as the next test is not.
    pub fn start_afresh(&mut self) {
        *self = Self::default();
        self.journal.has_dropped = true;
    }
}

/// Work with very many operands counts as several launches.
#[inline]
fn weight(work: &Work) -> usize {
    1 + work.accesses.len() / 8
}
