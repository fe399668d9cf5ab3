use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHasher};

use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::{Residue, Use};
use crate::model::{Access, Buffer, Call, Effect, Graph, GraphId, Line, Mode, Operand, Place, Process, Step, Topics};

pub const INFO: RuleInfo = RuleInfo {
    name: "pool-conflict",
    summary: "one graph's temporaries overwrite another graph's live output, which is then read",
    page: PAGE,
    thresholds: &[],
    topics: Topics::GRAPH_MEMORY.and(Topics::REPLAYS).and(Topics::RARE),
    start: |_| Box::new(PoolConflict::default()),
};

const PAGE: &str = r"Graphs that share a private pool share its addresses: a later capture's outputs are put where an earlier capture's
temporaries were. Replaying the earlier graph therefore destroys the later one's outputs. Any order is fine as long as each
output is consumed before that happens, so the rule looks at who last wrote a range when it is read.

Bad:

    second.replay()
    first.replay()                # captured first: its temporaries lie under second_out
    first_out @ second_out.T

Good:

    second.replay()
    kept = second_out.clone()     # or replay in the order of capture, or give each graph its own pool
    first.replay()
    first_out @ kept.T

Limits:

- It needs the allocator's feed, to know which blocks were temporaries.
- Where outputs are held weakly, one graph's output overwriting another's cannot be told from the intended use.
- A read through a pointer that graphwatch does not trust is missed.
";

#[derive(Default)]
struct PoolConflict {
    /// For a graph that reads from a pool, the latest replays that were found harmless: how many, and their hash.
    cleared: FxHashMap<GraphId, (usize, u64)>,
    /// By the lines of the overwriting replay and of the read.
    findings: Findings<(Option<Line>, Option<Line>)>,
}

struct Conflict<'a> {
    intruder: &'a Graph,
    residue: &'a Residue,
    /// The graph that wrote the value; `None` for eager work.
    producer: Option<GraphId>,
    produced: Call,
}

/// A read from a private pool.
struct Read<'a> {
    buffer: &'a Buffer,
    operand: &'a Operand,
    call: &'a Call,
    /// The graph that reads; `None` for eager work.
    graph: Option<GraphId>,
    /// The reader certainly means this buffer. One that comes after its free may mean any that has had the address.
    identified: bool,
}

impl Rule for PoolConflict {
    fn observe(&mut self, process: &Process, step: &Step) {
        match &step.effect {
            Effect::Ran(work, _) => {
                let mut pooled = work.trusted().filter(|access| access.buffer.is_pooled());
                pooled.any(|Access { buffer, operand }| {
                    self.check(
                        process,
                        &Read { buffer, operand, call: &step.call, graph: None, identified: false },
                        &mut 0,
                    )
                });
            }
            Effect::Replayed(id, _) => {
                process.graphs.get(*id).into_iter().for_each(|graph| self.check_inputs(process, graph, step))
            }
            Effect::GraphDestroyed(id) => drop(self.cleared.remove(id)),
            _ => {}
        }
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        self.findings.into_vec()
    }
}

impl PoolConflict {
    fn check_inputs(&mut self, process: &Process, graph: &Graph, step: &Step) {
        if graph.footprint.pool_inputs.is_empty() {
            return;
        }
        // An eager write can only repair a buffer, so an order of replays stays harmless unless it relied on one.
        if self.cleared.get(&graph.id).is_some_and(|&(depth, hash)| latest_replays(process, graph, depth) == hash) {
            return;
        }
        let is_managed = process.definitions.in_graph_trees(&graph.created);
        let mut depth = 0;
        let broken = graph.footprint.pool_inputs.iter().map(|&port| &graph.footprint.ports[port]).any(|port| {
            let is_its_own = port.writes && port.buffer.capture == graph.capture;
            port.trusted_uses().next().filter(|_| !is_its_own).is_some_and(|Use { operand, work }| {
                let identified =
                    !is_managed && port.buffer.freed().is_none_or(|freed| freed.sequence > work.call.sequence);
                let read = Read { buffer: &port.buffer, operand, call: &step.call, graph: Some(graph.id), identified };
                self.check(process, &read, &mut depth)
            })
        });
        if broken || depth == usize::MAX {
            self.cleared.remove(&graph.id);
        } else {
            self.cleared.insert(graph.id, (depth, latest_replays(process, graph, depth)));
        }
    }

    /// Reports the read if it finds another graph's leftovers.
    fn check(&mut self, process: &Process, read: &Read, depth: &mut usize) -> bool {
        let conflict = last_writers(process, read, depth);
        let Some(conflict) = conflict.filter(|conflict| process.tally.intact_since(&conflict.produced)) else {
            return false;
        };
        let Some(overwrite) = conflict.intruder.last_replay.map(|replay| replay.call) else { return false };
        let line = |call: &Call| process.definitions.user_line(call.stack);
        self.findings.report((line(&overwrite), line(read.call)), || conflict.describe(process, read, &overwrite));
        true
    }
}

fn latest_replays(process: &Process, reader: &Graph, depth: usize) -> u64 {
    let mut hasher = FxHasher::default();
    reader.revision.hash(&mut hasher);
    process.graphs.replayed_since(0).take(depth).for_each(|graph| (graph.id, graph.revision).hash(&mut hasher));
    hasher.finish()
}

/// Walks back through the latest replays to the one that produced the value. `depth` is raised to the number of graphs that
/// decided the answer, or to `usize::MAX` if none did.
fn last_writers<'a>(process: &'a Process, read: &Read, depth: &mut usize) -> Option<Conflict<'a>> {
    // A kernel that we do not know may be about to refill the buffer.
    let surely_reads = matches!(read.operand.mode, Mode::Read | Mode::Update) && !read.buffer.is_internal();
    let (id, place) = process.places.of(read.buffer).filter(|_| surely_reads)?;
    let is_ours = |buffer: &Buffer| process.places.of(buffer).is_some_and(|(other, _)| other == id);
    let written = place.last_write.map(|write| write.call);
    let mut intrusion = None;
    for (walked, graph) in process.graphs.replayed_since(written.map_or(0, |write| write.sequence)).enumerate() {
        *depth = (*depth).max(walked + 1);
        let produces = match graph.footprint.residue_at(read.operand.address) {
            Some(residue) if is_ours(&residue.buffer) => !read.identified || residue.buffer.id() == read.buffer.id(),
            _ => may_write(process, graph, place),
        };
        if produces {
            let (intruder, residue) = intrusion?;
            return Some(Conflict { intruder, residue, producer: Some(graph.id), produced: graph.last_replay?.call });
        }
        let scratch =
            graph.footprint.residues_in(read.range()).find(|residue| read.cannot_mean(process, graph, residue));
        intrusion = intrusion.or(scratch.map(|residue| (graph, residue)));
    }
    *depth = usize::MAX;
    let ((intruder, residue), produced) = (intrusion?, written?);
    Some(Conflict { intruder, residue, producer: None, produced })
}

fn may_write(process: &Process, graph: &Graph, place: &Place) -> bool {
    let mut own =
        place.users.iter().filter(|user| user.graph == graph.id).filter_map(|user| user.resolve(&process.graphs));
    own.any(|(_, port)| port.may_write)
}

impl Read<'_> {
    /// A kernel's pointer has no length. One to the start of a tensor that we are sure of is taken to mean all of it.
    fn range(&self) -> Range<u64> {
        let Self { buffer, operand, .. } = self;
        let whole =
            operand.bytes == 0 && operand.address == buffer.address && (self.identified || buffer.freed().is_none());
        operand.address..if whole { buffer.end() } else { operand.end() }
    }

    /// An output that is held weakly looks freed too. So unless the reader is identified, a block that outlived its capture
    /// counts only if its own graph consumed it and the reader holds a live tensor that was put in its place.
    fn cannot_mean(&self, process: &Process, graph: &Graph, residue: &Residue) -> bool {
        let replaced = residue.buffer.freed().is_some_and(|freed| freed.sequence < self.buffer.allocated.sequence);
        let is_managed = process.definitions.in_graph_trees(&graph.created);
        self.identified
            || residue.buffer.is_temporary()
            || (replaced && residue.consumed && self.buffer.freed().is_none() && !is_managed)
    }
}

impl Conflict<'_> {
    fn describe(&self, process: &Process, read: &Read, overwrite: &Call) -> Finding {
        let buffer = read.buffer;
        let (intruder, what) = (self.intruder.id, crate::words::a(&buffer.describe()));
        let source = self.producer.map_or("was written before".into(), |producer| format!("{producer} produced"));
        let read_by = read.graph.map_or("read here".into(), |reader| format!("read here, by {reader}"));
        let node = self.residue.writer.action.name(&process.definitions);
        Finding::new(
            Severity::Error,
            format!("{what} that {source} is read after {intruder}, which shares its pool, overwrote it"),
            format!(
                "consume or clone it before {intruder} replays, replay the graphs in the order in which they were captured, \
                 or capture them into separate pools"
            ),
        )
        .at(process, read.call, read_by)
        .at(process, overwrite, format!("overwritten by this replay of {intruder}"))
        .at(process, &self.produced, "produced here")
        .at(process, &self.residue.writer.call, format!("the write over it was captured here, by {node}"))
        .at(process, &buffer.allocated, "allocated here")
        .address(buffer.address)
    }
}
