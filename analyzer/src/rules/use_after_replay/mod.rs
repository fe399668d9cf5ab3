mod compiled;
mod holders;
mod value;

use graphwatch_protos::trace::{References, event::Kind};
use rustc_hash::FxHashMap;

use self::compiled::Reclaimed;
use self::holders::Holders;
use self::value::{Evidence, Habits, Reads, Value};
use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::kernels::Pairing;
use crate::model::{Access, Effect, Graph, Line, Place, PlaceId, Process, Step, Topics, Work};
use crate::words;

pub const INFO: RuleInfo = RuleInfo {
    name: "use-after-replay",
    summary: "an output is read as if it were still an earlier replay's",
    page: PAGE,
    thresholds: &[],
    topics: Topics::WORK.and(Topics::BLOCK_FREES).and(Topics::RARE),
    start: |_| Box::new(UseAfterReplay::default()),
};

const PAGE: &str = r"Every replay writes its outputs to the same memory. A result that is kept in a variable, a list or a cache, or as a view,
is only another name for that memory, and silently becomes the next replay's result. This holds for manual graphs,
`make_graphed_callables` and `torch.compile(mode='reduce-overhead')`, which raises an error only until its graphs are warm.

Bad:

    for batch in batches:
        results.append(graphed(batch))           # every entry is the same memory
    torch.stack(results)

Good:

    for batch in batches:
        results.append(graphed(batch).clone())

It fires on: an output subtracted from itself; one operation that takes an output as two operands after a replay that nobody
read; an output that is read once for each of several replays; an output that is read again while references to old results pile
up; and torch.compile's own error.

Limits:

- One read of one stale alias looks exactly like a read of the latest result, and is missed.
- Old results that are served from a cache are found only where the `holders` adapter runs; `coverage` lists it. It does not
  count references to a container around the output, nor those from CuPy or DLPack.
- `out - out` is taken for `x - x.detach()` when `backward()` follows or it goes into `exp`, and no replay went unread.
  Otherwise `x - x.detach()` is reported, since the two make the same calls.
";

const HELP: &str = "copy the output (`.clone()`) before the graph replays again; `detach()`, a view, or a `.to()` that changes \
                    nothing, is no copy";

const GRADIENT_HELP: &str = "autograd is holding the graph's own buffer: give each `.grad` a tensor of its own (`zeros_like`) and \
                             clear it with `zero_grad(set_to_none=False)`, and clone any output that backward needs";

#[derive(Default)]
struct Output {
    value: Option<Value>,
    holders: Holders,
    habits: Habits,
}

#[derive(Default)]
struct UseAfterReplay {
    outputs: FxHashMap<PlaceId, Output>,
    reclaimed: Reclaimed,
    /// The buffer that took the latest `out - out`, and that output.
    difference: Option<(u64, PlaceId)>,
    /// By the line that reads.
    findings: Findings<Option<Line>>,
}

impl Rule for UseAfterReplay {
    fn observe(&mut self, process: &Process, step: &Step) {
        match (&step.effect, &step.event.kind) {
            (Effect::Ran(work, _), _) if !process.places.is_empty() => {
                self.follow_difference(work);
                self.follow(process, work);
            }
            (Effect::Freed(buffer), _) => self.reclaimed.follow(process, buffer, &step.call),
            (Effect::GraphDestroyed(_), _) => self.close_where(process, |id| process.places.get(id).is_none()),
            (_, Some(Kind::References(references))) => self.count_holders(process, references),
            (_, Some(Kind::OverwrittenOutputAccess(access))) => {
                if let Some(finding) = self.reclaimed.describe(process, access, &step.call) {
                    self.findings.report(process.definitions.user_line(step.call.stack), || finding);
                }
            }
            _ => {}
        }
    }

    fn finish(mut self: Box<Self>, process: &Process) -> Vec<Finding> {
        self.close_where(process, |_| true);
        self.findings.into_vec()
    }
}

impl UseAfterReplay {
    fn count_holders(&mut self, process: &Process, references: &References) {
        let Some((id, place)) = process.buffer_at(references.address).and_then(|buffer| process.places.of(buffer))
        else {
            return;
        };
        let writers =
            place.users.iter().filter_map(|user| user.resolve(&process.graphs)).filter(|(_, port)| port.may_write);
        let produced = writers
            .filter_map(|(graph, _)| graph.last_replay)
            .map(|replay| replay.call)
            .max_by_key(|call| call.sequence);
        self.outputs.entry(id).or_default().holders.observe(references.count, produced);
    }

    fn follow_difference(&mut self, work: &Work) {
        let takes = |(buffer, _): &mut (u64, PlaceId)| work.accesses.iter().any(|access| access.buffer.id() == *buffer);
        if let Some((_, output)) = self.difference.take_if(takes)
            && let Some(value) = self.outputs.get_mut(&output).and_then(|output| output.value.as_mut())
        {
            value.differentiated |= work.action.invocation().is_some_and(|invocation| invocation.kernel.exponentiates);
        }
    }

    fn follow(&mut self, process: &Process, work: &Work) {
        for (position, access) in work.accesses.iter().enumerate() {
            let Some((id, place)) = process.places.of(&access.buffer) else { continue };
            let seen_already =
                work.accesses[..position].iter().any(|earlier| earlier.operand.address == access.operand.address);
            if seen_already {
                continue;
            }
            if let Some(value) = new_value(process, place, access, self.outputs.get(&id).map(|output| &output.holders))
            {
                let output = self.outputs.entry(id).or_default();
                if output.value.as_ref().is_none_or(|old| old.replay != value.replay) {
                    close(process, output, &mut self.findings);
                    output.value = Some(value);
                }
            }
            let Some(output) = self.outputs.get_mut(&id) else { continue };
            let Some(value) = &mut output.value else { continue };
            if place.written_since(value.replay.sequence) {
                close(process, output, &mut self.findings);
                continue;
            }
            let address = access.operand.address;
            let slots =
                work.trusted().filter(|each| each.operand.address == address && each.operand.mode.may_read()).count();
            let invocation = work.action.invocation();
            let pairing = invocation.filter(|_| slots > 1).map_or(Pairing::Natural, |invocation| invocation.pairing);
            if pairing == Pairing::Cancels {
                self.difference =
                    work.trusted().find(|each| each.operand.mode.writes()).map(|result| (result.buffer.id(), id));
            }
            if slots > 0 {
                let reader = (work.call.stack.site(), work.action.kernel_name(), address);
                value.count_read(reader, &work.call, slots as u64, pairing);
            }
        }
    }

    fn close_where(&mut self, process: &Process, ended: impl Fn(PlaceId) -> bool) {
        let mut closing: Vec<_> = self.outputs.extract_if(|id, _| ended(*id)).collect();
        closing.sort_by_key(|(id, _)| *id);
        closing.iter_mut().for_each(|(_, output)| close(process, output, &mut self.findings));
    }
}

/// What a replay has left in the place since it was last touched, if one has.
fn new_value(process: &Process, place: &Place, access: &Access, holders: Option<&Holders>) -> Option<Value> {
    let visitors =
        || place.visitors.iter().filter_map(|visitor| Some((visitor, visitor.port.resolve(&process.graphs)?)));
    let written = visitors().filter(|(_, (_, port))| port.may_write).filter_map(|(visitor, (graph, port))| {
        let writer =
            port.writer().filter(|writer| access.buffer.is_one_value() || writer.operand.overlaps(&access.operand))?;
        Some((visitor, graph, writer))
    });
    let (visitor, graph, writer) = written.max_by_key(|(_, graph, _)| graph.last_sequence())?;
    let is_other = |other: &Graph| other.id != graph.id;
    let read_by_a_graph = visitors().any(|(_, (other, port))| is_other(other) && port.reads);
    let unread_run =
        if read_by_a_graph { 1 } else { (graph.replays - visitor.earlier_replays).min(graph.fresh_run + 1) };
    Some(Value {
        graph: graph.id,
        replay: graph.last_replay?.call,
        previous_replay: graph.previous_replay,
        captured: writer.work.call,
        replays: graph.replays,
        unread_run,
        site_run: graph.site_run.min(unread_run),
        stateful: graph.footprint.stateful,
        kept: holders.map_or(0, Holders::kept),
        latest_kept: holders.and_then(Holders::latest_kept),
        watched: holders.is_some_and(Holders::are_counted),
        differentiated: false,
        reads: Vec::new(),
    })
}

fn close(process: &Process, output: &mut Output, findings: &mut Findings<Option<Line>>) {
    let Some(mut value) = output.value.take().filter(|value| !value.reads.is_empty()) else { return };
    value.differentiated |= process.backward.is_some_and(|backward| backward.sequence > value.replay.sequence);
    let intact = process.tally.intact_since(&value.previous_replay.unwrap_or(value.replay));
    if let Some((evidence, reads)) = value.verdict(&mut output.habits).filter(|_| intact) {
        findings
            .report(process.definitions.user_line(reads.first.stack), || describe(process, &value, evidence, reads));
    }
}

fn describe(process: &Process, value: &Value, evidence: Evidence, reads: &Reads) -> Finding {
    let graph = value.graph;
    let times = words::counted(value.slots_on_line_of(reads), "time");
    let (severity, message) = match evidence {
        Evidence::Cancels => (
            Severity::Error,
            format!(
                "an output of {graph} is set against itself, as in `out - out`: both operands hold the latest replay's result"
            ),
        ),
        Evidence::Gathered => (
            if value.kept >= 2 { Severity::Error } else { Severity::Warning },
            format!(
                "an output of {graph} is read {times}, once for each replay, but it holds only the latest replay's result"
            ),
        ),
        Evidence::Served => (
            Severity::Warning,
            format!(
                "a kept output of {graph} is read again after later replays overwrote it ({} are still held)",
                words::counted(value.kept, "earlier result")
            ),
        ),
        Evidence::Paired => (
            Severity::Warning,
            format!(
                "{graph} overwrote an output that nobody had read, and then one operation took that output as two operands"
            ),
        ),
        Evidence::Alternates => (
            Severity::Warning,
            format!(
                "every other result of {graph} is kept, but overwritten before it is read; the next is then read in its place"
            ),
        ),
    };
    let help = if reads.first.stack.served == 0 { HELP } else { GRADIENT_HELP };
    let mut finding = Finding::new(severity, message, help).at(process, &reads.first, "read here").at(
        process,
        &value.replay,
        "this replay overwrote the earlier result",
    );
    // An unread result is the one that was lost, whatever else is held.
    let lost = value.previous_replay.filter(|_| matches!(evidence, Evidence::Paired | Evidence::Alternates));
    if let Some(earlier) = lost.or(value.latest_kept).or(value.previous_replay) {
        finding = finding.at(process, &earlier, "the result of this earlier replay was kept without a copy");
    }
    finding.at(process, &value.captured, "the output was captured here").address(reads.reader.2)
}
