use rustc_hash::FxHashMap;

use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::{Port, Use};
use crate::model::{
    Call, Effect, Graph, GraphId, Line, Mode, Moment, Operand, Process, Step, StreamId, Topics, Touch, Work,
};

pub const INFO: RuleInfo = RuleInfo {
    name: "unsynchronized-replay",
    summary: "a replay and another access to its memory, one of them a write, are not ordered",
    page: PAGE,
    thresholds: &[],
    topics: Topics::GRAPH_MEMORY.and(Topics::REPLAYS),
    start: |_| Box::new(UnsynchronizedReplay::default()),
};

const PAGE: &str = r"A replay runs on the stream that is current when it is launched, not on the one that captured it, and returns at once.
Work on another stream that fills its inputs, or reads its outputs, races with it unless an event or a sync orders the two.
Such a program often works until the GPU is busy.

Bad:

    with torch.cuda.stream(worker):
        graph.replay()
    result = static_out.cpu()         # on the default stream, which does not wait for `worker`

Good:

    with torch.cuda.stream(worker):
        graph.replay()
    torch.cuda.current_stream().wait_stream(worker)
    result = static_out.cpu()

Limits:

- A sync on any thread counts for all threads, because locks and futures are invisible. So does a host function, for the
  work before it on its stream.
- The two accesses need an equal pointer or a known overlapping range, so a race on different views of one tensor can be missed.
- Reads and writes by the host, as of pinned memory, are not seen.
- Ordering that kernels arrange among themselves through flags in memory is not seen, and is reported as a race.
";

/// Bounds the memory for pairs of graphs that have been compared.
const MOST_PAIRS: usize = 1 << 18;

type Revision = (GraphId, u32);

#[derive(Default)]
struct UnsynchronizedReplay {
    /// The latest replay on each stream, until the host has seen it finish.
    running: Vec<Moment>,
    clashes: FxHashMap<(Revision, Revision), Option<Clash>>,
    /// By the lines of the two sides, in either order.
    findings: Findings<[Option<Line>; 2]>,
}

/// Two uses of the same memory, one of them a write.
#[derive(Clone, Copy)]
struct Clash {
    address: u64,
    earlier: Mode,
    later: Mode,
    /// Where a graph's side was captured.
    node: Call,
}

/// One side of a race.
struct Side {
    call: Call,
    stream: StreamId,
    graph: Option<GraphId>,
}

impl Rule for UnsynchronizedReplay {
    fn observe(&mut self, process: &Process, step: &Step) {
        match &step.effect {
            Effect::Ran(work, _) if self.any_unordered(process, step.stream) => {
                self.check_work(process, work, step.stream)
            }
            &Effect::Replayed(id, moment) => {
                let Some(graph) = process.graphs.get(id) else { return };
                let replay = Side { call: step.call, stream: step.stream, graph: Some(id) };
                self.check_earlier_work(process, graph, &replay);
                self.running.retain(|other| other.stream != moment.stream && !process.streams.finished(*other));
                if self.any_unordered(process, step.stream) {
                    self.check_earlier_replays(process, graph, &replay);
                }
                self.running.push(moment);
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        self.findings.into_vec()
    }
}

impl UnsynchronizedReplay {
    fn any_unordered(&self, process: &Process, stream: StreamId) -> bool {
        self.running.iter().any(|&replay| !process.streams.ordered(replay, stream))
    }

    fn check_work(&mut self, process: &Process, work: &Work, stream: StreamId) {
        let race = work.trusted().filter(|access| !access.buffer.is_internal()).find_map(|access| {
            let (_, place) = process.places.of(&access.buffer)?;
            place.users.iter().filter_map(|user| user.resolve(&process.graphs)).find_map(|(graph, port)| {
                let replay = unordered_replay(process, graph, stream)?;
                let (used, mode) = clashing_use(port, &access.operand)?;
                Some((
                    replay,
                    Clash {
                        address: used.operand.address,
                        earlier: mode,
                        later: access.operand.mode,
                        node: used.work.call,
                    },
                ))
            })
        });
        if let Some((replay, clash)) = race {
            self.report(process, &replay, &Side { call: work.call, stream, graph: None }, clash);
        }
    }

    fn check_earlier_work(&mut self, process: &Process, graph: &Graph, replay: &Side) {
        let race = graph.changed().filter(|port| !port.buffer.is_internal()).find_map(|port| {
            let touches = process.places.get(port.place)?.touches.iter();
            let mut unordered = touches.filter(|touch| !process.streams.ordered(touch.moment, replay.stream));
            unordered.find_map(|touch| Some((*touch, clashing_use(port, &touch.operand)?)))
        });
        if let Some((Touch { operand, call, moment }, (used, mode))) = race {
            let clash =
                Clash { address: used.operand.address, earlier: operand.mode, later: mode, node: used.work.call };
            self.report(process, &Side { call, stream: moment.stream, graph: None }, replay, clash);
        }
    }

    fn check_earlier_replays(&mut self, process: &Process, graph: &Graph, replay: &Side) {
        if self.clashes.len() > MOST_PAIRS {
            self.clashes.clear();
        }
        for other in process.graphs.replayed_since(0) {
            let Some(earlier) = unordered_replay(process, other, replay.stream) else { continue };
            let pair = ((other.id, other.revision), (graph.id, graph.revision));
            if let Some(clash) = *self.clashes.entry(pair).or_insert_with(|| clash_between(process, other, graph)) {
                return self.report(process, &earlier, replay, clash);
            }
        }
    }

    fn report(&mut self, process: &Process, earlier: &Side, later: &Side, clash: Clash) {
        if process.tally.intact_since(&earlier.call) {
            let mut lines = [earlier, later].map(|side| process.definitions.user_line(side.call.stack));
            lines.sort();
            self.findings.report(lines, || describe(process, earlier, later, clash));
        }
    }
}

fn unordered_replay(process: &Process, graph: &Graph, stream: StreamId) -> Option<Side> {
    let replay = graph.last_replay.filter(|replay| !process.streams.ordered(replay.moment, stream))?;
    Some(Side { call: replay.call, stream: replay.moment.stream, graph: Some(graph.id) })
}

/// A use of the port that may not run beside `other`, and what it does.
fn clashing_use<'a>(port: &'a Port, other: &Operand) -> Option<(&'a Use, Mode)> {
    let known = port.use_of(other, |mode| mode.writes() || other.mode.writes());
    let inferred = || port.writer().filter(|used| other.mode == Mode::Read && used.operand.overlaps(other));
    // Nobody copies out a buffer of zeros unless the graph is meant to fill it.
    let copied_out = other.mode == Mode::Read && other.bytes > 0 && port.buffer.is_zeroed();
    let placeholder = || port.use_of(other, |mode| copied_out && mode == Mode::Unknown);
    known.or_else(inferred).or_else(placeholder).map(|used| (used, used.operand.mode))
}

fn clash_between(process: &Process, earlier: &Graph, later: &Graph) -> Option<Clash> {
    let through_a_port = later.footprint.ports.iter().filter(|port| !port.buffer.is_internal()).find_map(|port| {
        let mut users = process.places.get(port.place)?.users.iter().filter(|user| user.graph == earlier.id);
        let (_, theirs) = users.find_map(|user| user.resolve(&process.graphs))?;
        port.trusted_uses().find_map(|used| {
            let (_, mode) = clashing_use(theirs, &used.operand)?;
            Some(Clash { address: used.operand.address, earlier: mode, later: used.operand.mode, node: used.work.call })
        })
    });
    through_a_port.or_else(|| {
        later.footprint.residues().filter(|(_, residue)| !residue.buffer.is_internal()).find_map(|(range, residue)| {
            earlier.footprint.residues_in(range.clone()).next()?;
            Some(Clash { address: range.start, earlier: Mode::Write, later: Mode::Write, node: residue.writer.call })
        })
    })
}

fn describe(process: &Process, earlier: &Side, later: &Side, clash: Clash) -> Finding {
    let who = |side: &Side| match side.graph {
        Some(graph) => format!("{graph} on {}", side.stream),
        None => format!("work on {}", side.stream),
    };
    let label = |side: &Side, mode: Mode| match side.graph {
        Some(graph) => format!("{graph}, which {} it, is replayed here on {}", mode.verb(), side.stream),
        None => format!("this {} it on {}", mode.verb(), side.stream),
    };
    let what = process
        .buffer_at(clash.address)
        .map_or("part of a shared pool".into(), |buffer| crate::words::a(&buffer.describe()));
    let proven = clash.earlier.writes() || clash.later.writes();
    Finding::new(
        if proven { Severity::Error } else { Severity::Warning },
        format!("{} {} {what} without waiting for {}, which {} it", who(later), clash.later.verb(), who(earlier), clash.earlier.verb()),
        format!(
            "make {} wait for {} between the two (`wait_stream`, or an event recorded after the first), or put both on one stream",
            later.stream, earlier.stream
        ),
    )
    .at(process, &later.call, label(later, clash.later))
    .at(process, &earlier.call, label(earlier, clash.earlier))
    .at(process, &clash.node, "the graph's access was captured here")
    .address(clash.address)
}
