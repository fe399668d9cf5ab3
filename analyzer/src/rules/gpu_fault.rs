use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

use graphwatch_protos::trace::event::Kind;
use rustc_hash::FxHashMap;

use super::{Check, RuleInfo, rule};
use crate::dataflow::{DeadUse, End};
use crate::finding::{Finding, Severity};
use crate::findings::{Claim, Sink};
use crate::knowledge::frames::is_plumbing;
use crate::model::graphs::GraphOperand;
use crate::model::{
    Action, Buffer, Call, EagerAccess, Effect, Graph, GraphId, MemoryId, Source, Step, StreamPosition, Topics, Work,
};
use crate::process::Process;
use crate::words;

pub const INFO: RuleInfo = RuleInfo {
    name: "gpu-fault",
    summary: "the driver reports a sticky error, such as an illegal address",
    page: r#"GPU work runs later than the call that launches it, so a fault surfaces at some later, innocent call, and every call
after that fails too. This rule lists the launches and replays that the host had not yet seen finish, and puts first any
that held a freed address. For a replay it lists the graph's inputs with their last writers, and marks one that is
usually refreshed before a replay but was not this time: a stale index is the commonest way for a sound graph to fault.

## Bad

```python
if batch_changed:
    static_slots.copy_(slots)  # otherwise the graph follows released slots
graph.replay()
```

## Good

```python
static_slots.copy_(slots)
graph.replay()
```

## Limits

- The trace cannot tell which of the unfinished kernels faulted. A GPU core dump can: run again with
  `CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1`, and open the file in cuda-gdb with `target cudacore FILE`.
- A fault is seen only when a recorded call returns it.
"#,
    thresholds: &[],
    topics: Topics::WORK.and(Topics::REPLAYS).and(Topics::DRIVER_MEMORY).and(Topics::RARE).and(Topics::FAILURES),
    start: |_| rule(GpuFault::default()),
};

const MOST_LAUNCHES: usize = 16;
const MOST_FREES: usize = 32;
const MOST_INPUTS: usize = 6;
const CORE_DUMP: &str = "to find the kernel and its line, run again with CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 and open \
                         the dump in cuda-gdb";

fn sticky_error(result: u32) -> Option<&'static str> {
    Some(match result {
        214 => "an uncorrectable ECC error",
        226 => "an error that the hardware contained, such as a bad access over NVLink",
        700 => "an illegal address",
        702 => "a kernel that timed out",
        710 => "a failed device-side assertion",
        714 => "a hardware stack error",
        715 => "an illegal instruction",
        716 => "a misaligned address",
        717 => "an invalid address space",
        718 => "an invalid program counter",
        719 => "a failed launch",
        721 => "a kernel that left tensor memory allocated",
        810 => "its MPS client being terminated",
        911 => "a failure of an external device",
        _ => return None,
    })
}

struct Launch {
    call: Call,
    moment: StreamPosition,
    action: Action,
}

/// How regularly something outside a graph writes one of its inputs.
#[derive(Default)]
struct Refreshes {
    count: u64,
    /// The replay, counted from 1, that the last refresh came before.
    last: u64,
}

#[derive(Default)]
struct GpuFault {
    launches: VecDeque<Launch>,
    freed: VecDeque<Rc<Buffer>>,
    /// The earliest unfinished launch that was given a freed address.
    dangling: Option<(Launch, Rc<Buffer>)>,
    refreshed: FxHashMap<GraphId, FxHashMap<MemoryId, Refreshes>>,
    /// The context has faulted, and all its errors are echoes.
    faulted: bool,
}

impl Check for GpuFault {
    fn on_step(&mut self, process: &Process, step: &Step, out: &mut Sink) {
        match &step.effect {
            Effect::Ran(work, moment) => self.follow_launch(process, work, *moment),
            Effect::Replayed(id, _) => {
                process.graphs.get(*id).into_iter().for_each(|it| self.follow_replay(process, it))
            }
            Effect::GraphDestroyed(id) => drop(self.refreshed.remove(id)),
            Effect::Freed(buffer) if matches!(buffer.source, Source::Driver(_)) => {
                self.freed.truncate(MOST_FREES - 1);
                self.freed.push_front(buffer.clone());
            }
            _ => match sticky_error(step.event.result) {
                Some(error) if !self.faulted => {
                    self.faulted = true;
                    let cause = (step.event.result, process.definitions.user_line(step.call.stack));
                    out.report(process, Claim::new(Severity::Error, cause), |_| self.describe(process, step, error));
                }
                None if step.event.result == 0 && matches!(step.event.kind, Some(Kind::ContextDestroy(_))) => {
                    self.faulted = false;
                }
                _ => {}
            },
        }
    }
}

impl GpuFault {
    fn follow_launch(&mut self, process: &Process, work: &Work, moment: StreamPosition) {
        let Some(invocation) = work.action.invocation() else { return };
        let launch = || Launch { call: work.call, moment, action: work.action.clone() };
        if self.launches.len() == MOST_LAUNCHES {
            self.launches.pop_back();
        }
        self.launches.push_front(launch());
        if !process.has_unowned_pointer(work) {
            return;
        }
        let is_resolved = |address| work.accesses.iter().any(|access| access.operand.address == address);
        for operand in invocation.operands(|_| None).filter(|it| it.trusted) {
            if !is_resolved(operand.address)
                && process.memory.driver_allocation(operand.address).is_none()
                && self.dangling.as_ref().is_none_or(|(earlier, _)| process.streams.finished(earlier.moment))
                && let Some(buffer) = self.freed.iter().find(|buffer| buffer.contains(operand.address))
            {
                self.dangling = Some((launch(), buffer.clone()));
            }
        }
    }

    fn follow_replay(&mut self, process: &Process, graph: &Graph) {
        for operand in graph.changed() {
            if graph.replays > 0
                && process.memories().get(operand.memory()).is_some_and(|it| it.written_since(graph.last_sequence()))
            {
                let refreshes = self.refreshed.entry(graph.id).or_default().entry(operand.memory()).or_default();
                (refreshes.count, refreshes.last) = (refreshes.count + 1, graph.replays + 1);
            }
        }
    }

    fn describe(&self, process: &Process, step: &Step, error: &str) -> Finding {
        let is_pending = |moment| !process.streams.finished(moment);
        let graphs: Vec<_> = process
            .graphs
            .replayed_since(0)
            .filter(|it| it.last_replay.is_some_and(|it| is_pending(it.moment)))
            .collect();
        // Work from before a graph was made has long since finished, even if nothing ever waited for its stream.
        let horizon = graphs.iter().map(|graph| graph.instantiated.sequence).min().unwrap_or(0);
        let launches: Vec<_> =
            self.launches.iter().filter(|launch| launch.call.sequence > horizon && is_pending(launch.moment)).collect();
        let help = format!("check the indices and sizes that this work was given; {CORE_DUMP}");
        let mut finding = Finding::new(Severity::Error, format!("the GPU faulted with {error}"), help);

        if let Some((launch, buffer)) = self.dangling.as_ref().filter(|(launch, _)| is_pending(launch.moment)) {
            let label = format!("{} was given a freed {}", launch.action.name(&process.definitions), buffer.describe());
            finding = blame_free(finding.at(process, &launch.call, label), process, buffer.address, buffer.freed());
        }
        if let Some(graph) = graphs.first() {
            finding.message += &format!(" after a replay of {}", graph.id);
            finding = self.describe_replay(finding, process, graph);
        }
        let mut lines = Vec::new();
        for launch in &launches {
            let line = process.definitions.user_line(launch.call.stack);
            if finding.sites.len() < 4 && !lines.contains(&line) {
                lines.push(line);
                let label = format!("{} was not yet known to have finished", launch.action.name(&process.definitions));
                finding = finding.at(process, &launch.call, label);
            }
        }
        let names = graphs.iter().take(MOST_LAUNCHES).map(|graph| graph.id.to_string());
        let mut names: Vec<_> = names.chain(launches.iter().map(|it| it.action.name(&process.definitions))).collect();
        names.dedup();
        if names.len() > 1 {
            finding = finding.note(format!("the latest work since the last good sync: {}", names.join(", ")));
        }
        if let Some(line) = process.captures.driver_said(&step.call, step.event.duration) {
            finding = finding.note(format!("the driver says: {line}"));
        }
        finding.sites.truncate(crate::finding::MOST_SITES - 1);
        finding.at(
            process,
            &step.call,
            format!("not the cause: {} reported it here", process.definitions.api(&step.call)),
        )
    }

    fn describe_replay(&self, mut finding: Finding, process: &Process, graph: &Graph) -> Finding {
        let Some(replay) = graph.last_replay else { return finding };
        finding =
            finding.at(process, &replay.call, format!("replay {} was not yet known to have finished", graph.replays));
        let operands = || graph.operands().iter().filter(|operand| operand.trusted_uses().next().is_some());
        let freed_before = |dead: DeadUse| match dead.end {
            End::Freed { free, .. } if free.sequence < replay.call.sequence => Some((dead.buffer.address, free)),
            _ => None,
        };
        if let Some((address, free)) = process.dead_uses(graph).into_iter().find_map(freed_before) {
            finding = blame_free(finding, process, address, Some(free));
        }
        let last_write =
            |operand: &GraphOperand| process.memories().get(operand.memory()).and_then(|memory| memory.last_write);
        let mut inputs: Vec<(&GraphOperand, Option<EagerAccess>, bool)> = operands()
            .filter(|operand| operand.reads && !operand.buffer.is_internal())
            .map(|operand| (operand, last_write(operand), self.was_skipped(process, graph, operand)))
            .collect();
        inputs.sort_by_key(|&(_, write, skipped)| Reverse((skipped, write.map(|write| write.call.sequence))));
        for &(operand, write, skipped) in inputs.iter().take(MOST_INPUTS) {
            let input = format!("input {:#x} ({})", operand.buffer.address, operand.buffer.describe());
            let Some(write) = write else {
                finding = finding.note(format!("{input}: never written outside graphs"));
                continue;
            };
            let is_recent = self.refreshes(graph, operand).is_some_and(|refreshes| refreshes.last == graph.replays)
                || graph.replays == 1;
            let state = match (skipped, is_recent) {
                (true, _) => "NOT refreshed before this replay, as it usually is",
                (_, true) => "written before this replay",
                _ => "unchanged since an earlier replay",
            };
            finding = finding.note(format!("{input}: {state}; last written {}", place_of(process, &write.call)));
            if skipped || is_recent {
                let label =
                    if skipped { "usually refreshes an input, but did not this time" } else { "wrote an input" };
                finding = finding.at(process, &write.call, label).address(operand.buffer.address);
            }
            if skipped {
                finding.help = format!("refresh every input before each replay, padding included; {CORE_DUMP}");
            }
        }
        match inputs.len().saturating_sub(MOST_INPUTS) {
            0 => finding,
            more => finding.note(format!("and {}, written earlier", words::counted(more as u64, "more input"))),
        }
    }

    fn refreshes(&self, graph: &Graph, operand: &GraphOperand) -> Option<&Refreshes> {
        self.refreshed.get(&graph.id)?.get(&operand.memory())
    }

    /// Whether most replays had this input refreshed, and the last did not.
    fn was_skipped(&self, process: &Process, graph: &Graph, operand: &GraphOperand) -> bool {
        let is_usual = |refreshes: &Refreshes| 4 * refreshes.count >= 3 * graph.replays.saturating_sub(2);
        self.refreshes(graph, operand).is_some_and(|refreshes| refreshes.last < graph.replays && is_usual(refreshes))
            && process.tally.intact_since(&graph.instantiated)
    }
}

fn blame_free(mut finding: Finding, process: &Process, address: u64, free: Option<Call>) -> Finding {
    let Some(free) = free else { return finding };
    finding.help = format!("keep that memory allocated for as long as GPU work uses it; {CORE_DUMP}");
    finding.at(process, &free, "memory that it uses was freed here").address(address)
}

/// "at serve.py:12", or for native code, which is symbolized later, "by cuMemcpyHtoDAsync".
fn place_of(process: &Process, call: &Call) -> String {
    let frames = process.definitions.frames(call);
    match frames.iter().find(|frame| frame.native.is_none() && !is_plumbing(&frame.file)) {
        Some(frame) => format!("at {}:{}", frame.file.rsplit('/').next().unwrap_or_default(), frame.line),
        None => format!("by {}", process.definitions.api(call)),
    }
}
