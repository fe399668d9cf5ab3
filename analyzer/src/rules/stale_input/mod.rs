mod rebinding;

use rustc_hash::{FxHashMap, FxHashSet};

use self::rebinding::{Origin, Provenance, Rebindings};
use super::{Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::Port;
use crate::model::{Buffer, Call, Effect, Graph, Process, StackId, Step, Topics, is_plumbing};

pub const INFO: RuleInfo = RuleInfo {
    name: "stale-input",
    summary: "the program updates a tensor that the graph does not read",
    page: PAGE,
    thresholds: &[],
    topics: Topics::WORK.and(Topics::BLOCK_FREES).and(Topics::DRIVER_MEMORY).and(Topics::RARE),
    start: |_| Box::new(StaleInput::default()),
};

const PAGE: &str = r"A graph reads the memory that its inputs had at capture. Assigning a new tensor to the same Python name changes nothing that
the graph can see, so every replay computes with the old value. (If the old tensor is freed as well, that is
`graph-use-after-free`.)

Bad:

    position = position + 1       # a new tensor
    graph.replay()

Good:

    position.add_(1)              # or position.copy_(new)
    graph.replay()

It fires when an input is not rewritten across replays, while either one line goes on from the input to its successors, or
tensors of the input's size are made between replays and die without ever being read.

Limits:

- It takes three replays to show.
- Where the successor has another use, and the graph has other fresh inputs, the input may be constant by design: that is a note.
- Rebinding to a tensor that already exists makes no call, and is missed.
- An input straight from `cudaMalloc` is missed: it may be the arena of an allocator that graphwatch cannot see.
";

const HELP: &str = "write the new value into the tensor that was captured (`copy_`, `add_`, `out=`) instead of rebinding its name \
                    or writing to a copy of it";

/// How many successors in a row make a pattern.
const LEAST_LINKS: u64 = 2;
const LEAST_ORPHANS: u64 = 3;
/// Sizes that keep changing would otherwise add an entry each.
const MOST_ORPHAN_SITES: usize = 1 << 14;

/// Tensors from one call site that were written, held across a replay and freed unread.
struct Orphans {
    first: Call,
    count: u64,
    last_replay: u64,
    from_graph: bool,
    finding: Option<Finding>,
}

#[derive(Default)]
struct StaleInput {
    rebindings: Rebindings,
    rebound: FxHashMap<Origin, Finding>,
    orphans: FxHashMap<(StackId, u64), Orphans>,
}

impl Rule for StaleInput {
    fn observe(&mut self, process: &Process, step: &Step) {
        match &step.effect {
            Effect::Ran(work, _) if !process.places.is_empty() => {
                if let Some(origin) = self.rebindings.follow(process, work) {
                    self.judge_chain(process, origin, &work.call);
                }
            }
            Effect::Freed(buffer) => {
                let provenance = self.rebindings.forget(buffer);
                if !buffer.was_read() && process.places.of(buffer).is_none() {
                    self.count_orphan(process, buffer, provenance);
                }
            }
            Effect::GraphDestroyed(_) => {
                self.rebindings
                    .chains
                    .retain(|origin, _| process.places.get(origin.0).is_some() || self.rebound.contains_key(origin));
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, process: &Process) -> Vec<Finding> {
        let copied_back =
            |origin: &Origin| self.rebindings.chains.get(origin).is_some_and(|chain| chain.reached_a_graph);
        let rebound = self.rebound.into_iter().filter(|(origin, _)| !copied_back(origin));
        let orphaned = self
            .orphans
            .into_iter()
            .filter_map(|((stack, _), orphans)| Some((process.definitions.user_line(stack), orphans.finding?)));
        let mut findings: Vec<_> = rebound.map(|((_, line), finding)| (line, finding)).chain(orphaned).collect();
        findings.sort_by_key(|(_, finding)| (std::cmp::Reverse(finding.severity), finding.sites[0].time));
        // One line that rebinds many tensors is one cause.
        let mut lines = FxHashSet::default();
        findings.into_iter().filter(|(line, _)| lines.insert(*line)).map(|(_, finding)| finding).collect()
    }
}

impl StaleInput {
    fn judge_chain(&mut self, process: &Process, origin: Origin, call: &Call) {
        if let Some(finding) = self.rebound.get_mut(&origin) {
            finding.count += 1;
            return;
        }
        let (Some(chain), Some(place)) = (self.rebindings.chains.get(&origin), process.places.get(origin.0)) else {
            return;
        };
        if chain.links < LEAST_LINKS || chain.reached_a_graph {
            return;
        }
        let users = place.users.iter().filter_map(|user| user.resolve(&process.graphs));
        let Some((graph, port)) = users.max_by_key(|(graph, _)| graph.last_sequence()) else { return };
        let ran_twice = graph.previous_replay.is_some_and(|previous| previous.sequence > chain.started.sequence);
        if !ran_twice || !is_stale(process, port, &chain.started) {
            return;
        }
        let has_other_purpose = chain.from_output || chain.used_elsewhere;
        let repeats_itself = graph.fresh_run == 0 && !graph.footprint.stateful;
        let severity = if has_other_purpose && !repeats_itself { Severity::Note } else { Severity::Warning };
        let finding =
            describe(process, graph, port, severity, call, "its successor is made here, and never reaches the graph");
        self.rebound.insert(origin, finding);
    }

    fn count_orphan(&mut self, process: &Process, buffer: &Buffer, provenance: Provenance) {
        let Some(write) = buffer.last_write().filter(|write| write.operand.trusted && write.operand.mode.writes())
        else {
            return;
        };
        // Kernels leave many by-products unread, but those die at once.
        let held_since = if provenance == Provenance::MistakenForAView { 0 } else { write.call.sequence };
        let Some(latest) = process.graphs.replayed_since(held_since).next() else { return };
        if self.orphans.len() == MOST_ORPHAN_SITES {
            self.orphans.retain(|_, orphans| orphans.finding.is_some());
        }
        let orphans = self.orphans.entry((write.call.stack.site(), buffer.bytes)).or_insert(Orphans {
            first: write.call,
            count: 0,
            last_replay: 0,
            from_graph: false,
            finding: None,
        });
        if std::mem::replace(&mut orphans.last_replay, latest.last_sequence()) == latest.last_sequence() {
            return;
        }
        orphans.count += 1;
        orphans.from_graph |= provenance == Provenance::Graph;
        match &mut orphans.finding {
            Some(finding) => finding.count += 1,
            // Looking through a graph's ports is slow, so it is tried less and less often.
            None if orphans.count == LEAST_ORPHANS
                || (orphans.count > LEAST_ORPHANS && orphans.count.is_power_of_two()) =>
            {
                orphans.finding = intended_input(process, latest, buffer, orphans).map(|port| {
                    let label = "a tensor of its size is made here between replays, and nothing ever reads it";
                    Finding {
                        count: orphans.count,
                        ..describe(process, latest, port, Severity::Warning, &write.call, label)
                    }
                });
            }
            None => {}
        }
    }
}

/// An input that is still alive, and that nothing has written since `since`.
fn is_stale(process: &Process, port: &Port, since: &Call) -> bool {
    let Some(place) = process.places.get(port.place) else { return false };
    let mut users = place.users.iter().filter_map(|user| user.resolve(&process.graphs));
    port.is_input()
        && port.buffer.freed().is_none()
        && port.buffer.is_one_value()
        && !port.buffer.is_foreign()
        && !port.buffer.is_internal()
        && !place.written_since(since.sequence)
        && users.all(|(_, port)| port.writer().is_none())
        && process.tally.intact_since(since)
}

/// The input that the unread tensors were most likely meant to replace.
fn intended_input<'a>(process: &Process, graph: &'a Graph, orphan: &Buffer, orphans: &Orphans) -> Option<&'a Port> {
    let line = |buffer: &Buffer| process.definitions.user_line(buffer.allocated.stack);
    let is_fed = graph.fresh_run > 0;
    let candidates = graph.footprint.ports.iter().filter(|port| port.buffer.bytes == orphan.bytes);
    let ranked = candidates.filter(|port| is_stale(process, port, &orphans.first)).filter_map(|port| {
        // Zeros that the program itself asked for, and never replaces, are a placeholder. A module's zero bias is not.
        let mut frames = process.definitions.python_frames(&port.buffer.allocated);
        let is_placeholder = port.buffer.is_zeroed() && frames.next().is_none_or(|(file, _)| !is_plumbing(file));
        // A benchmark replays on the same inputs, and throws away what it computes from them and from the outputs.
        let may_be_a_benchmark = orphans.from_graph && !is_fed;
        let rank = match () {
            _ if line(&port.buffer) == line(orphan) && !orphans.from_graph => 3,
            _ if is_placeholder && !may_be_a_benchmark && (!is_fed || orphan.bytes > SMALLEST_BLOCK) => 2,
            _ if !is_fed && !orphans.from_graph && !graph.footprint.stateful => 1,
            _ => return None,
        };
        Some((rank, port))
    });
    ranked.max_by_key(|(rank, port)| (*rank, port.buffer.id())).map(|(_, port)| port)
}

/// Sizes are rounded up to this, so all small tensors look alike.
const SMALLEST_BLOCK: u64 = 512;

fn describe(
    process: &Process,
    graph: &Graph,
    port: &Port,
    severity: Severity,
    successor: &Call,
    label: &str,
) -> Finding {
    let message = format!(
        "{} keeps reading the same {}, while the program makes new ones in its place",
        graph.id,
        port.buffer.describe()
    );
    let mut finding = Finding::new(severity, message, HELP).at(process, successor, label);
    if let Some(replay) = graph.last_replay {
        finding = finding.at(process, &replay.call, "replayed here, on the old value");
    }
    if let Some(used) = port.trusted_uses().next() {
        let node = used.work.action.name(&process.definitions);
        finding = finding.at(process, &used.work.call, format!("the input's address was captured here, by {node}"));
    }
    finding.at(process, &port.buffer.allocated, "the input was allocated here").address(port.buffer.address)
}
