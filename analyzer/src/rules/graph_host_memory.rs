use graphwatch_protos::trace::process_end::Cause;

use super::dangling::Dangling;
use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::Use;
use crate::model::{Call, Effect, Graph, Line, Mode, Process, Step, Topics};
use crate::words;

pub const INFO: RuleInfo = RuleInfo {
    name: "graph-host-memory",
    summary: "a graph's copy uses host memory that is pageable, or pinned and since freed",
    page: PAGE,
    thresholds: &[],
    topics: Topics::REPLAYS.and(Topics::RARE),
    start: |_| Box::new(GraphHostMemory { freed: Dangling::new(true, HELP), pageable: Findings::default() }),
};

const PAGE: &str = r"An eager copy from pageable memory takes the data when it is called. A captured one keeps only the host address, and
uses whatever is there at each replay, long after a temporary array has gone. A pinned buffer that is freed, or dropped into
PyTorch's pinned cache, goes the same way. The driver reports neither.

Bad:

    with torch.cuda.graph(graph):
        gains.copy_(staging, non_blocking=True)
    del staging                                # the next pin_memory() gets its address

Good:

    self.staging = staging                     # pinned, and kept for as long as the graph is

Limits:

- The trace does not show `malloc` and `free`, so a pageable buffer gets a warning even when the program does keep it.
- Writes by the host are not seen, so refilling a pinned buffer while a replay reads it is missed.
- A buffer dropped into a framework's pinned cache is seen only where an adapter runs; `coverage` lists them.
";

const HELP: &str = "keep the pinned buffer alive for as long as the graph is, and write new values into it in place";

struct GraphHostMemory {
    freed: Dangling,
    pageable: Findings<Option<Line>>,
}

impl Rule for GraphHostMemory {
    fn observe(&mut self, process: &Process, step: &Step) {
        match step.effect {
            Effect::Replayed(id, _) => {
                let Some(graph) = process.graphs.get(id) else { return };
                self.freed.check(process, graph, &step.call);
                // Any lost event could be the allocation that pinned it.
                if let Some(copy) = graph.footprint.pageable.first().filter(|_| process.tally.is_intact()) {
                    let line = process.definitions.user_line(copy.work.call.stack);
                    self.pageable.report(line, || describe(process, graph, &step.call, copy));
                }
            }
            Effect::GraphDestroyed(id) => self.freed.forget(id),
            _ => {}
        }
    }

    fn finish(mut self: Box<Self>, process: &Process) -> Vec<Finding> {
        // The driver itself can crash on freed pinned memory. That launch never returns, so its graph is not known.
        let stuck = process.threads.by_recency().into_iter().filter_map(|thread| thread.inside);
        let mut fatal = stuck.filter(|_| process.tally.end == Some(Cause::Crash));
        if let Some(launch) = fatal.find(|call| process.definitions.api(call) == "cuGraphLaunch") {
            let mut graphs: Vec<_> = process.graphs.iter().collect();
            graphs.sort_by_key(|graph| graph.id);
            graphs.into_iter().for_each(|graph| self.freed.check(process, graph, &launch));
        }
        [self.freed.finish(), self.pageable.into_vec()].concat()
    }
}

fn describe(process: &Process, graph: &Graph, replay: &Call, copy: &Use) -> Finding {
    let (direction, effect) = match copy.operand.mode {
        Mode::Write => ("to", "each replay writes to that address, whatever lives there by then"),
        _ => ("from", "each replay reads whatever is at that address by then"),
    };
    let size = words::bytes(copy.operand.bytes);
    let mut finding = Finding::new(
        Severity::Warning,
        format!("{} copies {size} {direction} pageable host memory: {effect}", graph.id),
        "give each copy a pinned buffer of its own (`pin_memory()`, `cudaMallocHost`) that lives as long as the graph, \
         or make the copy before the capture",
    )
    .at(process, &copy.work.call, "the copy was captured here")
    .at(process, replay, "replayed here");
    for other in graph.footprint.pageable.iter().filter(|other| other.work.call.stack != copy.work.call.stack) {
        finding = finding.at(process, &other.work.call, "so was this one");
    }
    finding
}
