//! The kernels that may be on the GPU, and which of them a dump is about.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;

use graphwatch_protos::trace::DumpedLaunch;
use rustc_hash::{FxHashMap, FxHashSet};

use super::grid_ids::{self, GridIds, Ids};
use crate::model::graphs::Node;
use crate::model::{Call, Effect, Graph, GraphId, Step, StreamPosition, Work};
use crate::process::Process;

/// Several times what the driver's queue for one stream holds.
const MOST_LAUNCHES: usize = 4096;
const MOST_REPLAYS: usize = 64;
/// The fault of a store is noticed within microseconds, in which no more kernels than this can run.
const MOST_LAUNCHES_LATE: usize = 3;

/// A node in the latest replay of its graph.
#[derive(Clone)]
pub struct NodeInReplay {
    pub graph: GraphId,
    pub nodes: Rc<[Node]>,
    /// Its index in `nodes`.
    pub position: usize,
    pub replay: Call,
    /// The replays that were not known to have finished, counted from 1.
    pub replays: RangeInclusive<u64>,
}

#[derive(Clone)]
pub struct Suspect {
    pub work: Rc<Work>,
    /// `None` for an eager launch.
    pub node: Option<NodeInReplay>,
    moment: StreamPosition,
    estimated_ids: Option<Ids>,
}

impl Suspect {
    /// The call that gave it to the GPU.
    pub fn submitted(&self) -> Call {
        self.node.as_ref().map_or(self.work.call, |node| node.replay)
    }

    /// Sorts launches as one stream would run them.
    pub fn order(&self) -> (u64, usize) {
        (self.submitted().sequence, self.node.as_ref().map_or(0, |node| node.position))
    }

    fn is_of(&self, process: &Process, kernel: &str) -> bool {
        self.work.action.invocation().is_some_and(|it| process.definitions.text(it.kernel.name) == kernel)
    }
}

pub struct Identified {
    pub likeliest: Suspect,
    /// Those that the dump does not tell from it.
    pub others: Vec<Suspect>,
    pub clue: Clue,
}

/// What tells it from the other launches of its kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    Arguments,
    /// Of those with its arguments, it is the one that an estimate of the grids' ids points to.
    Estimate,
    /// It came just before the launch that was running.
    Order,
    None,
}

impl Identified {
    pub fn is_certain(&self) -> bool {
        self.others.is_empty() && self.clue != Clue::Order
    }
}

#[derive(Default)]
pub struct Launches {
    /// The latest eager launches, and the nodes of graphs that were destroyed while they ran.
    recent: VecDeque<Suspect>,
    /// The end of each graph's latest replays, from the first that was not known to have finished.
    replays: FxHashMap<GraphId, VecDeque<StreamPosition>>,
    ids: GridIds,
}

impl Launches {
    /// Needs the topics `WORK`, `REPLAYS` and `RARE`.
    pub fn follow(&mut self, process: &Process, step: &Step) {
        let estimated_ids = self.ids.follow(process, step);
        match &step.effect {
            Effect::Ran(work, moment) if work.action.invocation().is_some() => {
                let (work, moment) = (Rc::new(work.clone()), *moment);
                self.recent.push_back(Suspect { work, node: None, moment, estimated_ids });
            }
            Effect::Replayed(id, end) => {
                let ends = self.replays.entry(*id).or_default();
                while ends.len() == MOST_REPLAYS || ends.front().is_some_and(|&end| process.streams.finished(end)) {
                    ends.pop_front();
                }
                ends.push_back(*end);
            }
            Effect::GraphDestroyed(id) => {
                let nodes = process.graphs.get(*id).map(|graph| self.nodes_of(process, graph)).unwrap_or_default();
                self.recent.extend(nodes.into_iter().filter(|node| !process.streams.finished(node.moment)));
                self.replays.remove(id);
                self.ids.forget(*id);
            }
            _ => {}
        }
        self.recent.drain(..self.recent.len().saturating_sub(MOST_LAUNCHES));
    }

    fn nodes_of(&self, process: &Process, graph: &Graph) -> Vec<Suspect> {
        let Some(last) = graph.last_replay else { return Vec::new() };
        let ends = self.replays.get(&graph.id).into_iter().flatten();
        let unfinished = ends.filter(|&&end| !process.streams.finished(end)).count().max(1) as u64;
        let replays = (graph.replays + 1).saturating_sub(unfinished)..=graph.replays;
        let nodes: Rc<[Node]> = graph.nodes.as_slice().into();
        let suspect = |((position, node), estimated_ids): ((usize, &Node), _)| {
            let (nodes, replays) = (nodes.clone(), replays.clone());
            let in_replay = NodeInReplay { graph: graph.id, nodes, position, replay: last.call, replays };
            Some(Suspect { work: node.work()?.clone(), node: Some(in_replay), moment: last.moment, estimated_ids })
        };
        graph.nodes.iter().enumerate().zip(self.ids.of_nodes(graph)).filter_map(suspect).collect()
    }

    fn all(&self, process: &Process) -> Vec<Suspect> {
        let nodes = process.graphs.replayed_since(0).flat_map(|graph| self.nodes_of(process, graph));
        self.recent.iter().cloned().chain(nodes).filter(|suspect| suspect.work.action.invocation().is_some()).collect()
    }

    /// The call that gave the GPU the first of the kernels that are not known to have finished.
    pub fn oldest_unfinished(&self, process: &Process) -> Option<Call> {
        let unfinished = self.all(process).into_iter().filter(|suspect| !process.streams.finished(suspect.moment));
        unfinished.min_by_key(Suspect::order).map(|suspect| suspect.submitted())
    }

    /// For a fault whose warp had exited, so that the dump has its kernel but not its arguments.
    pub fn identify_before(&self, process: &Process, kernel: &str, running: &DumpedLaunch) -> Option<Identified> {
        let mut all = self.all(process);
        all.retain(|suspect| !process.streams.finished(suspect.moment));
        all.sort_by_key(Suspect::order);
        let warps_of_block =
            running.block.iter().fold(1, |all: u64, &size| all.saturating_mul(size.into())).div_ceil(32);
        let warps = running.grid.iter().fold(warps_of_block, |all, &size| all.saturating_mul(size.into()));
        let may_have_lost_a_warp = u64::from(running.warps) < warps;
        let anchors = self.identify(process, running)?;
        let mut positions = Vec::new();
        for anchor in std::iter::once(&anchors.likeliest).chain(&anchors.others) {
            let end =
                all.partition_point(|suspect| suspect.order() < anchor.order()) + usize::from(may_have_lost_a_warp);
            let earlier = (0..end.min(all.len())).rev().filter(|&at| all[at].is_of(process, kernel)).enumerate();
            let near = earlier.take_while(|&(count, at)| count == 0 || end - at <= MOST_LAUNCHES_LATE);
            positions.extend(near.map(|(_, at)| at));
        }
        let mut seen = FxHashSet::default();
        let mut suspects = positions.into_iter().filter(|&at| seen.insert(at)).map(|at| all[at].clone());
        Some(Identified { likeliest: suspects.next()?, others: suspects.collect(), clue: Clue::Order })
    }

    /// Each test narrows the choice, unless it would leave nothing.
    pub fn identify(&self, process: &Process, dumped: &DumpedLaunch) -> Option<Identified> {
        let mut suspects = self.all(process);
        suspects.retain(|suspect| dumped.kernel.is_empty() || suspect.is_of(process, &dumped.kernel));
        let by_arguments = narrow(&mut suspects, |suspect| {
            let (Some(invocation), Some(packed)) = (suspect.work.action.invocation(), &dumped.parameters) else {
                return false;
            };
            invocation.block[..] == dumped.block && process.parameters.are(invocation, packed)
        });
        if dumped.kernel.is_empty() && !by_arguments {
            return None;
        }
        narrow(&mut suspects, |suspect| suspect.work.action.invocation().is_some_and(|it| it.grid[..] == dumped.grid));
        let any_unfinished = narrow(&mut suspects, |suspect| !process.streams.finished(suspect.moment));
        narrow(&mut suspects, |suspect| {
            let launch = suspect.work.action.invocation().zip(dumped.parameters.as_ref());
            launch.is_some_and(|(invocation, packed)| process.parameters.are_wholly(invocation, packed))
        });
        let is_measured = narrow_by_measured_ids(&mut suspects, process, dumped);
        // Of work that is alike, the first to run is the first to fail.
        match any_unfinished {
            true => suspects.sort_by_key(Suspect::order),
            false => suspects.sort_by_key(|suspect| Reverse(suspect.submitted().sequence)),
        }
        let fits = |suspect: &Suspect| suspect.estimated_ids.is_some_and(|ids| ids.contain(dumped.grid_id));
        let is_estimated = !is_measured && suspects.iter().any(fits) && !suspects.iter().all(fits);
        if is_estimated {
            suspects.sort_by_key(|suspect| !fits(suspect));
        }
        let clue = match (is_estimated, by_arguments || (is_measured && suspects.len() == 1)) {
            (true, _) => Clue::Estimate,
            (false, true) => Clue::Arguments,
            (false, false) => Clue::None,
        };
        let mut suspects = suspects.into_iter();
        Some(Identified { likeliest: suspects.next()?, others: suspects.collect(), clue })
    }
}

fn narrow_by_measured_ids(suspects: &mut Vec<Suspect>, process: &Process, dumped: &DumpedLaunch) -> bool {
    let measured = dumped.graph.as_ref().and_then(|bounds| {
        let graph = process.graphs.get(process.graphs.find(bounds.exec)?)?;
        Some((graph.id, grid_ids::measured(&graph.nodes, bounds)?))
    });
    let Some((graph, ids)) = measured else { return false };
    narrow(suspects, |suspect| {
        let node = suspect.node.as_ref().filter(|node| node.graph == graph);
        node.and_then(|node| ids.get(node.position)).is_some_and(|ids| ids.contain(dumped.grid_id))
    })
}

/// Keeps those that pass, if any does, and says whether any did.
fn narrow(suspects: &mut Vec<Suspect>, passes: impl Fn(&Suspect) -> bool) -> bool {
    let passing: Vec<_> = suspects.extract_if(.., |suspect| passes(suspect)).collect();
    let any_passed = !passing.is_empty();
    if any_passed {
        *suspects = passing;
    }
    any_passed
}
