use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHasher};

use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::Residue;
use crate::model::{Buffer, Call, Effect, Graph, GraphId, Line, Mode, Operand, Process, Step, Topics};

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

impl Rule for PoolConflict {
    fn observe(&mut self, process: &Process, step: &Step) {
        match &step.effect {
            Effect::Ran(work, _) => {
                // A kernel that we do not know may be about to refill the buffer.
                let mut reads =
                    work.trusted().filter(|access| access.buffer.is_pooled() && surely_reads(&access.operand));
                reads.any(|access| self.check(process, &access.buffer, &access.operand, &step.call, None, &mut 0));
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
        let known =
            self.cleared.get(&graph.id).is_some_and(|&(depth, hash)| latest_replays(process, graph, depth) == hash);
        let inputs = graph.footprint.pool_inputs.iter().map(|&port| &graph.footprint.ports[port]);
        let mut depth = 0;
        let mut suspects: Box<dyn Iterator<Item = _>> = match known {
            true => Box::new(graph.changed().filter(|port| port.reads && port.buffer.is_pooled())),
            false => Box::new(inputs),
        };
        let broken = suspects.any(|port| {
            let first = port.trusted_uses().next().filter(|used| surely_reads(&used.operand));
            first.is_some_and(|used| {
                self.check(process, &port.buffer, &used.operand, &step.call, Some(graph.id), &mut depth)
            })
        });
        if broken || depth == usize::MAX {
            self.cleared.remove(&graph.id);
        } else if !known {
            self.cleared.insert(graph.id, (depth, latest_replays(process, graph, depth)));
        }
    }

    /// Reports a read of `buffer` if it finds another graph's leftovers.
    fn check(
        &mut self,
        process: &Process,
        buffer: &Buffer,
        read: &Operand,
        call: &Call,
        reader: Option<GraphId>,
        depth: &mut usize,
    ) -> bool {
        let conflict = last_writers(process, buffer, read, depth);
        let Some(conflict) = conflict.filter(|conflict| process.tally.intact_since(&conflict.produced)) else {
            return false;
        };
        let Some(overwrite) = conflict.intruder.last_replay.map(|replay| replay.call) else { return false };
        let line = |call: &Call| process.definitions.user_line(call.stack);
        self.findings
            .report((line(&overwrite), line(call)), || conflict.describe(process, buffer, call, reader, &overwrite));
        true
    }
}

fn surely_reads(operand: &Operand) -> bool {
    matches!(operand.mode, Mode::Read | Mode::Update)
}

fn latest_replays(process: &Process, reader: &Graph, depth: usize) -> u64 {
    let mut hasher = FxHasher::default();
    reader.revision.hash(&mut hasher);
    process.graphs.replayed_since(0).take(depth).for_each(|graph| (graph.id, graph.revision).hash(&mut hasher));
    hasher.finish()
}

/// Walks back through the latest replays to the one that produced the value. `depth` is raised to the number of graphs that
/// decided the answer, or to `usize::MAX` if an eager write did.
fn last_writers<'a>(process: &'a Process, buffer: &Buffer, read: &Operand, depth: &mut usize) -> Option<Conflict<'a>> {
    let (id, place) = process.places.of(buffer).filter(|_| !buffer.is_internal())?;
    let range = range_read(buffer, read);
    let written = place.last_write.map(|write| write.call);
    let mut intrusion = None;
    for (walked, graph) in process.graphs.replayed_since(written.map_or(0, |write| write.sequence)).enumerate() {
        *depth = (*depth).max(walked + 1);
        let is_ours = |other: &Buffer| process.places.of(other).is_some_and(|(other, _)| other == id);
        let produces = graph.footprint.residue_at(read.address).is_some_and(|residue| is_ours(&residue.buffer))
            || (place.users.iter().filter(|user| user.graph == graph.id)).any(|user| {
                user.resolve(&process.graphs)
                    .is_some_and(|(_, port)| port.may_write && !overwritten_within(graph, read))
            });
        if produces {
            let (intruder, residue) = intrusion?;
            return Some(Conflict { intruder, residue, producer: Some(graph.id), produced: graph.last_replay?.call });
        }
        let scratch =
            graph.footprint.residues_in(range.clone()).find(|residue| is_scratch(process, graph, residue, buffer));
        intrusion = intrusion.or(scratch.map(|residue| (graph, residue)));
    }
    *depth = usize::MAX;
    let ((intruder, residue), produced) = (intrusion?, written?);
    Some(Conflict { intruder, residue, producer: None, produced })
}

/// A backward graph reads a saved activation, and then reuses its block.
fn overwritten_within(graph: &Graph, read: &Operand) -> bool {
    graph.footprint.residue_at(read.address).is_some_and(|residue| residue.buffer.is_temporary())
}

/// A kernel's pointer has no length. One to the start of a live tensor is taken to mean all of it.
fn range_read(buffer: &Buffer, read: &Operand) -> Range<u64> {
    let whole = read.bytes == 0 && read.address == buffer.address && buffer.freed().is_none();
    read.address..if whole { buffer.end() } else { read.end() }
}

/// Whether nobody can mean to read `residue`. An output that is held weakly looks freed too, so a block that outlived its
/// capture counts only if its own graph consumed it and the reader holds a live tensor that was put in its place.
fn is_scratch(process: &Process, graph: &Graph, residue: &Residue, victim: &Buffer) -> bool {
    let replaced = residue.buffer.freed().is_some_and(|freed| freed.sequence < victim.allocated.sequence);
    residue.buffer.is_temporary()
        || (replaced
            && residue.consumed
            && victim.freed().is_none()
            && !process.definitions.in_graph_trees(&graph.created))
}

impl Conflict<'_> {
    fn describe(
        &self,
        process: &Process,
        buffer: &Buffer,
        read: &Call,
        reader: Option<GraphId>,
        overwrite: &Call,
    ) -> Finding {
        let (intruder, what) = (self.intruder.id, buffer.describe());
        let source = self.producer.map_or("was written before".into(), |producer| format!("{producer} produced"));
        let read_by = reader.map_or("read here".into(), |reader| format!("read here, by {reader}"));
        let node = self.residue.writer.action.name(&process.definitions);
        Finding::new(
            Severity::Error,
            format!("a {what} that {source} is read after {intruder}, which shares its pool, overwrote it with a temporary"),
            format!(
                "consume or clone it before {intruder} replays, replay the graphs in the order in which they were captured, \
                 or capture them into separate pools"
            ),
        )
        .at(process, read, read_by)
        .at(process, overwrite, format!("overwritten by this replay of {intruder}"))
        .at(process, &self.produced, "produced here")
        .at(process, &self.residue.writer.call, format!("the temporary was captured here, by {node}"))
        .at(process, &buffer.allocated, "allocated here")
        .address(buffer.address)
    }
}
