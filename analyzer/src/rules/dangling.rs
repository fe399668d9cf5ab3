//! Finds the ports of a replayed graph whose memory has been freed. Device and pinned memory each have a rule on top.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Findings;
use crate::finding::{Finding, Severity};
use crate::model::graphs::{Port, Use};
use crate::model::{Buffer, Call, Graph, GraphId, Line, Process};
use crate::words;

/// The line that freed the memory. One reload frees many weights under many graphs, and is one finding.
type Cause = (Severity, Option<Line>);

#[derive(Default)]
struct Watched {
    revision: u32,
    /// Once a graph dangles, every replay of it counts.
    cause: Option<Cause>,
    /// Scratch memory that went back to an ordinary pool during the capture: harmless until someone else is given it.
    borrowed: Vec<usize>,
}

pub struct Dangling {
    host: bool,
    help: &'static str,
    graphs: FxHashMap<GraphId, Watched>,
    findings: Findings<Cause>,
}

impl Dangling {
    /// Watches either pinned or device memory.
    pub fn new(host: bool, help: &'static str) -> Self {
        Self { host, help, graphs: FxHashMap::default(), findings: Findings::default() }
    }

    pub fn forget(&mut self, graph: GraphId) {
        self.graphs.remove(&graph);
    }

    pub fn finish(self) -> Vec<Finding> {
        self.findings.into_vec()
    }

    pub fn check(&mut self, process: &Process, graph: &Graph, replay: &Call) {
        let watched = self.graphs.entry(graph.id).or_default();
        if watched.revision != graph.revision {
            *watched = Watched { revision: graph.revision, ..Watched::default() };
        }
        if let Some(finding) = watched.cause.and_then(|cause| self.findings.get_mut(&cause)) {
            finding.count += 1;
            return;
        }
        // A lost event could have pointed the graph elsewhere.
        if !process.tally.intact_since(&graph.created) {
            return;
        }
        let mut lost = Vec::new();
        for index in std::mem::take(&mut watched.borrowed).into_iter().chain(graph.changed_ports.iter().copied()) {
            let port = &graph.footprint.ports[index];
            let Some(loss) = (port.buffer.is_host() == self.host).then(|| Loss::of(process, port)).flatten() else {
                continue;
            };
            if !loss.is_borrowed() {
                lost.extend(loss.severity(process, graph).map(|severity| (severity, loss)));
            } else if !watched.borrowed.contains(&index) {
                watched.borrowed.push(index);
            }
        }
        lost.sort_by_key(|(severity, loss)| (std::cmp::Reverse(*severity), loss.owner.is_none(), loss.freed.sequence));
        let Some((severity, loss)) = lost.first() else { return };
        let cause = (*severity, process.definitions.user_line(loss.freed.stack));
        // A note must not hide what goes wrong later.
        watched.cause = (*severity > Severity::Note).then_some(cause);
        self.findings.report(cause, || {
            let finding = loss.describe(process, graph, replay, *severity, self.help);
            match lost.len() as u64 - 1 {
                0 => finding,
                others => {
                    finding.note(format!("it points to {} as well", words::counted(others, "other freed buffer")))
                }
            }
        });
    }
}

struct Loss<'a> {
    buffer: &'a Buffer,
    used: &'a Use,
    freed: Call,
    owner: Option<&'a Rc<Buffer>>,
}

impl<'a> Loss<'a> {
    fn of(process: &'a Process, port: &'a Port) -> Option<Self> {
        let released = process.places.get(port.place)?.released;
        released.or(port.buffer.freed())?;
        let (buffer, used) = (&*port.buffer, port.trusted_uses().next().filter(|_| !port.buffer.is_internal())?);
        let stays_in_pool = || buffer.is_pooled() || process.memory.is_private(buffer.address);
        let freed = buffer.freed().filter(|_| released.is_some() || !stays_in_pool()).or(released)?;
        Some(Self { buffer, used, freed, owner: process.memory.owner(used.operand.address) })
    }

    fn is_borrowed(&self) -> bool {
        self.buffer.is_temporary() && self.owner.is_none_or(|owner| owner.capture.is_some())
    }

    /// Some runtimes free and allocate their buffers freely, and compare addresses before they replay.
    fn severity(&self, process: &Process, graph: &Graph) -> Option<Severity> {
        let same_range = |owner: &&Rc<Buffer>| owner.address == self.buffer.address && owner.bytes == self.buffer.bytes;
        let Some(twin) = self.owner.filter(same_range) else { return Some(Severity::Error) };
        if process.definitions.in_graph_trees(&graph.created) || graph.revision > 1 {
            return None;
        }
        let made_the_same_way = twin.allocated.stack.site() == self.buffer.allocated.stack.site();
        Some(if made_the_same_way { Severity::Note } else { Severity::Error })
    }

    fn describe(&self, process: &Process, graph: &Graph, replay: &Call, severity: Severity, help: &str) -> Finding {
        let (verb, what) = (self.used.operand.mode.verb(), words::a(&self.buffer.describe()));
        let message = format!("{} {verb} {what} that was freed before this replay", graph.id);
        let node = self.used.work.action.name(&process.definitions);
        let finding = Finding::new(severity, message, help)
            .at(process, replay, "replayed here")
            .at(process, &self.freed, "freed here")
            .at(process, &self.used.work.call, format!("its address was captured here, by {node}"))
            .at(process, &self.buffer.allocated, "allocated here")
            .address(self.used.operand.address);
        match self.owner {
            Some(owner) => finding.at(
                process,
                &owner.allocated,
                format!("the memory now belongs to {} made here", words::a(&owner.describe())),
            ),
            None => finding.note("nothing owns that memory now, so the results can look right until something does"),
        }
    }
}
