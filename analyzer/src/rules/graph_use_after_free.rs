use super::dangling::Dangling;
use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::graphs::{Port, Use};
use crate::model::memory::Mapping;
use crate::model::{Call, Effect, Graph, Line, Mode, Place, Process, Step, Topics};

pub const INFO: RuleInfo = RuleInfo {
    name: "graph-use-after-free",
    summary: "a replay touches device memory that was freed or unmapped after the graph took its address",
    page: PAGE,
    thresholds: &[],
    topics: Topics::REPLAYS.and(Topics::RARE),
    start: |_| Box::new(GraphUseAfterFree { freed: Dangling::new(false, HELP), unmapped: Findings::default() }),
};

const PAGE: &str = r"A graph holds addresses, not references. When a tensor that it uses is freed, the allocator hands the memory to
someone else, and each replay reads that owner's data or writes over it. The same goes for a range that is unmapped, or
mapped again with new memory and read before anything has refilled it.

Bad:

    model.load_state_dict(new, assign=True)    # frees the weights that the graph reads
    graph.replay()

Good:

    model.load_state_dict(new)                 # copies into them
    graph.replay()

Limits:

- Only trusted pointers count. One that a kernel finds in device memory, or in a struct that graphwatch does not know, is missed.
- A free inside an allocator that has no adapter, such as XLA's, is not seen.
- A block freed inside a graph's private pool is still the graph's; see `pool-conflict`.
- Memory that the same call allocates again at the same address gets a note, and nothing under a runtime that checks or
  updates its graphs' addresses, as torch.compile and XLA do.
- Remapped memory counts as refilled once any part of the buffer is written.
";

const HELP: &str = "keep it alive for as long as the graph is: copy new values into it (`copy_`, `cudaMemcpyAsync`) \
                    instead of replacing it, or capture again after replacing it";

struct GraphUseAfterFree {
    freed: Dangling,
    unmapped: Findings<Option<Line>>,
}

impl Rule for GraphUseAfterFree {
    fn observe(&mut self, process: &Process, step: &Step) {
        match step.effect {
            Effect::Replayed(id, _) => {
                let Some(graph) = process.graphs.get(id) else { return };
                self.freed.check(process, graph, &step.call);
                self.check_mappings(process, graph, &step.call);
            }
            Effect::GraphDestroyed(id) => self.freed.forget(id),
            _ => {}
        }
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        [self.freed.finish(), self.unmapped.into_vec()].concat()
    }
}

impl GraphUseAfterFree {
    fn check_mappings(&mut self, process: &Process, graph: &Graph, replay: &Call) {
        let found = graph.changed().find_map(|port| {
            let place =
                process.places.get(port.place).filter(|place| place.was_unmapped && place.released.is_none())?;
            let reported_as_freed = port.buffer.freed().is_some() && !port.buffer.is_pooled();
            port.trusted_uses().filter(|_| !reported_as_freed).find_map(|used| {
                let mapping = process.memory.mappings.at(used.operand.address)?;
                let emptied =
                    || mapping.emptied.filter(|unmap| reads_emptied(process, port, place, used, mapping, unmap));
                let unmap = mapping.unmapped.or_else(emptied).filter(|unmap| process.tally.intact_since(unmap))?;
                Some((used, mapping, unmap))
            })
        });
        let Some((used, mapping, unmap)) = found else { return };
        self.unmapped.report(process.definitions.user_line(unmap.stack), || {
            describe(process, graph, replay, used, mapping, &unmap)
        });
    }
}

/// Whether the graph depends on contents that went away with the old memory.
fn reads_emptied(process: &Process, port: &Port, place: &Place, used: &Use, mapping: &Mapping, unmap: &Call) -> bool {
    // A cache that starts as zeros and is kept by the graph's own kernels needs no refill.
    let may_be_cache = used.operand.mode == Mode::Unknown && (port.buffer.is_zeroed() || !port.buffer.is_initialized());
    let refilled_by_a_graph = || {
        let mut users = place.users.iter().filter_map(|user| user.resolve(&process.graphs));
        users.any(|(graph, port)| port.writes && graph.last_sequence() > mapping.mapped.sequence)
    };
    port.is_input()
        && !may_be_cache
        && port.buffer.allocated.sequence < unmap.sequence
        && port.buffer.last_write().is_some()
        && !place.written_since(mapping.mapped.sequence)
        && !refilled_by_a_graph()
}

fn describe(process: &Process, graph: &Graph, replay: &Call, used: &Use, mapping: &Mapping, unmap: &Call) -> Finding {
    let verb = used.operand.mode.verb();
    let finding = match mapping.unmapped {
        Some(_) => Finding::new(
            Severity::Error,
            format!("{} {verb} memory that is unmapped", graph.id),
            "map it again, and restore its contents, before the replay",
        ),
        None => Finding::new(
            if used.operand.mode == Mode::Read { Severity::Error } else { Severity::Warning },
            format!("{} reads memory that lost its contents when it was remapped, and was not written since", graph.id),
            "restore everything that the graph reads after mapping it again: buffers and tables too, not only parameters",
        ),
    };
    let node = used.work.action.name(&process.definitions);
    let mut finding = finding.at(process, replay, "replayed here").at(process, unmap, "unmapped here");
    if mapping.unmapped.is_none() {
        finding = finding.at(process, &mapping.mapped, "mapped to new memory here");
    }
    finding
        .at(process, &used.work.call, format!("its address was captured here, by {node}"))
        .address(used.operand.address)
}
