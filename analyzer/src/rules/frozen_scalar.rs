use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Check, RuleInfo, rule};
use crate::finding::{Finding, Severity};
use crate::findings::{Claim, Sink};
use crate::knowledge::kernels::Invocation;
use crate::model::{Call, Effect, Graph, Line, Step, Topics, Work};
use crate::process::Process;

pub const INFO: RuleInfo = RuleInfo {
    name: "frozen-scalar",
    summary: "a host value that changed during warm-up is baked into a graph",
    page: PAGE,
    thresholds: &[],
    topics: Topics::WORK.and(Topics::REPLAYS).and(Topics::RARE),
    start: |_| rule(FrozenScalar::default()),
};

const PAGE: &str = r"A number that is passed to a kernel by value is copied into the graph at capture. A learning rate, a step count or a seed that
changed on every eager step stays at that one value for every replay. This is a note, since freezing it may be what you want.

Bad:

    with torch.cuda.graph(graph):
        weights -= lr * gradient      # lr is a Python float
    lr *= 0.9

Good:

    lr = torch.tensor(0.1, device='cuda')
    with torch.cuda.graph(graph):
        weights -= lr * gradient
    lr.mul_(0.9)

Limits:

- The value must have changed between warm-up launches. A schedule that starts only after the capture leaves no trace.
- Scalars inside a parameter of more than 64 bytes are not recorded.
";

/// How many values of a site are remembered, to tell a schedule from a cycle through layers.
const MOST_VALUES: usize = 32;
const MOST_SITES: usize = 1 << 16;

/// The user's line, which the warm-up and the capture reach by different routes, and the kernel's name.
type Site = (Option<Line>, u32);

/// The latest run of eager launches from one call stack with one grid.
struct History {
    values: Vec<u64>,
    repeats: bool,
    last: (Call, Rc<Invocation>),
    before_last: Option<Rc<Invocation>>,
}

#[derive(Default)]
struct FrozenScalar {
    histories: FxHashMap<Site, History>,
    /// Hints for graphs that have yet to be replayed twice, and not updated.
    pending: Vec<(crate::model::GraphId, Site, Finding)>,
}

impl Check for FrozenScalar {
    fn on_step(&mut self, process: &Process, step: &Step, out: &mut Sink) {
        match &step.effect {
            Effect::Ran(work, _) => self.follow(process, work),
            Effect::Instantiated(id) => {
                process.graphs.get(*id).into_iter().for_each(|graph| self.compare(process, graph))
            }
            Effect::Replayed(id, _) if !self.pending.is_empty() => {
                let Some(graph) = process.graphs.get(*id).filter(|graph| graph.replays > 0) else { return };
                for (_, site, finding) in self.pending.extract_if(.., |(owner, ..)| owner == id) {
                    if graph.revision == 1 {
                        out.report(process, Claim::new(finding.severity, site), |_| finding);
                    }
                }
            }
            Effect::GraphDestroyed(id) => self.pending.retain(|(owner, ..)| owner != id),
            _ => {}
        }
    }
}

impl FrozenScalar {
    fn follow(&mut self, process: &Process, work: &Work) {
        let Some((site, invocation, value)) = scalars_of(process, work) else { return };
        let last = (work.call, invocation.clone());
        match self.histories.get_mut(&site) {
            Some(history) if history.last.0.stack == work.call.stack && history.last.1.grid == invocation.grid => {
                history.repeats = history.repeats || history.values.contains(&value);
                if !history.repeats && history.values.len() < MOST_VALUES {
                    history.values.push(value);
                }
                history.before_last = Some(std::mem::replace(&mut history.last, last).1);
            }
            Some(history) => {
                history.values.clear();
                history.values.push(value);
                (history.repeats, history.last, history.before_last) = (false, last, None);
            }
            None => {
                if self.histories.len() == MOST_SITES {
                    process.note_cap("frozen-scalar met too many call sites, and forgot the earlier ones");
                    self.histories.clear();
                }
                self.histories.insert(site, History { values: vec![value], repeats: false, last, before_last: None });
            }
        }
    }

    fn compare(&mut self, process: &Process, graph: &Graph) {
        let mut captured: Vec<(Site, &Work)> = Vec::new();
        let mut counts: FxHashMap<Site, usize> = FxHashMap::default();
        for work in graph.nodes.iter().filter_map(|node| node.work()) {
            if let Some((site, ..)) = scalars_of(process, work)
                && *counts.entry(site).and_modify(|count| *count += 1).or_insert(1) == 1
            {
                captured.push((site, work));
            }
        }
        for (site, work) in captured {
            // A loop that was captured whole has as many launches in the graph as it had values.
            let drifted = |history: &History| !history.repeats && history.values.len() > counts[&site];
            let finding = self
                .histories
                .remove(&site)
                .filter(drifted)
                .and_then(|history| describe(process, graph, work, &history));
            self.pending.extend(finding.map(|finding| (graph.id, site, finding)));
        }
    }
}

fn scalars_of<'a>(process: &Process, work: &'a Work) -> Option<(Site, &'a Rc<Invocation>, u64)> {
    let invocation = work.action.invocation()?;
    let value = invocation.scalar_hash?;
    let line = process.definitions.user_line(work.call.stack).map(Line::by_any_route);
    Some(((line, invocation.kernel.name), invocation, value))
}

fn describe(process: &Process, graph: &Graph, work: &Work, history: &History) -> Option<Finding> {
    let (call, last) = &history.last;
    let captured = work.action.invocation().filter(|captured| captured.grid == last.grid)?;
    let mut values = history.before_last.as_ref()?.scalars().zip(last.scalars()).zip(captured.scalars());
    let ((first, second), frozen) = values.find(|((first, second), _)| first != second)?;
    let kernel = work.action.name(&process.definitions);
    let finding = Finding::new(
        Severity::Note,
        format!(
            "a scalar of {kernel} changed during warm-up ({first}, then {second}), and is fixed at {frozen} in {}",
            graph.id
        ),
        "if it should go on changing, keep it in device memory (a 0-d tensor) and update that in place between replays",
    );
    Some(finding.at(process, &work.call, "captured here").at(process, call, "last launched eagerly here"))
}
