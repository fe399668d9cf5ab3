//! A fault with no dump to name its launch: any work that was not known to have finished may be the one.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{CHECK_INDICES, KEEP_ALLOCATED, REFRESH};
use crate::dataflow::{DeadUse, End};
use crate::finding::{Finding, MOST_SITES, Severity};
use crate::knowledge::kernels::Invocation;
use crate::model::{Action, Buffer, Call, Graph, StreamPosition, Work};
use crate::process::Process;
use crate::rules::pinpoint::inputs::{self, Input, Inputs};

const MOST_LAUNCHES: usize = 16;

struct Launch {
    call: Call,
    moment: StreamPosition,
    invocation: Rc<Invocation>,
}

impl Launch {
    fn action(&self) -> Action {
        Action::Kernel(Some(self.invocation.clone()))
    }
}

#[derive(Default)]
pub struct UnfinishedWork {
    launches: VecDeque<Launch>,
    /// The earliest unfinished launch that was given a freed address.
    dangling: Option<(Launch, Rc<Buffer>)>,
}

impl UnfinishedWork {
    pub fn follow(&mut self, process: &Process, work: &Work, moment: StreamPosition, freed: &VecDeque<Rc<Buffer>>) {
        let Some(invocation) = work.action.invocation() else { return };
        let launch = || Launch { call: work.call, moment, invocation: invocation.clone() };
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
                && let Some(buffer) = freed.iter().find(|buffer| buffer.contains(operand.address))
            {
                self.dangling = Some((launch(), buffer.clone()));
            }
        }
    }

    pub fn describe(&self, process: &Process, inputs: &Inputs, error: &str) -> Finding {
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
        let mut finding = Finding::new(Severity::Error, format!("the GPU faulted with {error}"), CHECK_INDICES);

        if let Some((launch, buffer)) = self.dangling.as_ref().filter(|(launch, _)| is_pending(launch.moment)) {
            let label =
                format!("{} was given a freed {}", launch.action().name(&process.definitions), buffer.describe());
            finding = blame_free(finding.at(process, &launch.call, label), process, buffer.address, buffer.freed());
        }
        if let Some(graph) = graphs.first() {
            finding.message += &format!(" after a replay of {}", graph.id);
            finding = describe_replay(finding, process, graph, inputs.of_graph(process, graph));
        }
        let mut lines = Vec::new();
        for launch in &launches {
            let line = process.definitions.user_line(launch.call.stack);
            if finding.sites.len() < 4 && !lines.contains(&line) {
                lines.push(line);
                let label =
                    format!("{} was not yet known to have finished", launch.action().name(&process.definitions));
                finding = finding.at(process, &launch.call, label);
            }
        }
        let names = graphs.iter().take(MOST_LAUNCHES).map(|graph| graph.id.to_string());
        let mut names: Vec<_> = names.chain(launches.iter().map(|it| it.action().name(&process.definitions))).collect();
        names.dedup();
        if names.len() > 1 {
            finding = finding.note(format!("the latest work since the last good sync: {}", names.join(", ")));
        }
        finding
    }
}

fn describe_replay(mut finding: Finding, process: &Process, graph: &Graph, inputs: Vec<Input>) -> Finding {
    let Some(replay) = graph.last_replay else { return finding };
    finding = finding.at(process, &replay.call, format!("replay {} was not yet known to have finished", graph.replays));
    let freed_before = |dead: DeadUse| match dead.end {
        End::Freed { free, .. } if free.sequence < replay.call.sequence => Some((dead.buffer.address, free)),
        _ => None,
    };
    if let Some((address, free)) = process.dead_uses(graph).into_iter().find_map(freed_before) {
        finding = blame_free(finding, process, address, Some(free));
    }
    if inputs.iter().any(Input::was_skipped) {
        finding.help = REFRESH.into();
    }
    inputs::describe(finding, process, inputs, MOST_SITES)
}

fn blame_free(mut finding: Finding, process: &Process, address: u64, free: Option<Call>) -> Finding {
    let Some(free) = free else { return finding };
    finding.help = KEEP_ALLOCATED.into();
    finding.at(process, &free, "memory that it uses was freed here").address(address)
}
