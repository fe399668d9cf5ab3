//! Finds the graph and the node that one of CUPTI's work records ran for.

use std::collections::VecDeque;
use std::rc::Rc;

use graphwatch_protos::trace::{GpuWork, event::Kind};
use rustc_hash::FxHashMap;

use crate::model::{Call, Definitions, Effect, Graph, GraphId, Step};
use crate::process::Process;

/// A graph's last records come after its end, and those of a conditional's body name no launch.
const MOST_DESTROYED: usize = 64;

#[derive(Clone, Copy)]
struct TimedNode {
    position: usize,
    call: Call,
    /// A text, for a kernel.
    name: Option<u32>,
}

/// It outlives its graph for as long as a replay's records are awaited.
pub struct TimedGraph {
    pub id: GraphId,
    /// CUPTI's number for it.
    pub number: u32,
    by_index: FxHashMap<u32, TimedNode>,
    /// `None` for a kernel that several nodes run.
    by_name: FxHashMap<u32, Option<TimedNode>>,
}

impl TimedGraph {
    fn new(graph: &Graph, number: u32, indexes: &FxHashMap<u64, u32>) -> Self {
        let mut timed = Self { id: graph.id, number, by_index: FxHashMap::default(), by_name: FxHashMap::default() };
        for (position, node) in graph.nodes.iter().enumerate().filter(|_| !indexes.is_empty()) {
            let Some(work) = node.work() else { continue };
            let name = work.action.invocation().map(|invocation| invocation.kernel.name);
            let entry = TimedNode { position, call: work.call, name };
            // A conditional's body is a graph of its own, whose indexes start again.
            if let Some(&index) = indexes.get(&node.handle).filter(|_| !node.conditional) {
                timed.by_index.insert(index, entry);
            }
            if let Some(name) = name {
                timed.by_name.entry(name).and_modify(|shared| *shared = None).or_insert(Some(entry));
            }
        }
        timed
    }

    /// The nodes of clones and child graphs have no known index, and are recognized only by a name that is theirs alone.
    pub fn node(&self, work: &GpuWork, definitions: &Definitions) -> Option<(usize, Call)> {
        let named = self.by_name.get(&work.name);
        let agrees = |node: &&TimedNode| match node.name {
            Some(name) => name == work.name || definitions.text(name) == definitions.text(work.name),
            // The driver runs some copies and memsets as kernels of its own.
            None => named.is_none(),
        };
        let node = self.by_index.get(&work.node_index).filter(agrees).or(named.and_then(Option::as_ref))?;
        Some((node.position, node.call))
    }
}

#[derive(Default)]
pub struct Nodes {
    /// `Node::gpu_index`, by the node's handle.
    indexes: FxHashMap<u64, u32>,
    graphs: FxHashMap<GraphId, Rc<TimedGraph>>,
    by_number: FxHashMap<u32, GraphId>,
    destroyed: VecDeque<GraphId>,
}

impl Nodes {
    pub fn graph(&self, id: GraphId) -> Option<&Rc<TimedGraph>> {
        self.graphs.get(&id)
    }

    /// The graph that CUPTI knows by `number`.
    pub fn numbered(&self, number: u32) -> Option<&Rc<TimedGraph>> {
        self.graph(*self.by_number.get(&number).filter(|_| number != 0)?)
    }

    #[inline(always)]
    pub fn observe(&mut self, process: &Process, step: &Step) {
        if step.event.node.is_some() || matches!(step.effect, Effect::Instantiated(_) | Effect::GraphDestroyed(_)) {
            self.follow(process, step);
        }
    }

    #[inline(never)]
    fn follow(&mut self, process: &Process, step: &Step) {
        if let Some(node) = step.event.node.as_ref().filter(|node| node.gpu_index != 0) {
            self.indexes.insert(node.handle, node.gpu_index);
        }
        match (&step.effect, &step.event.kind) {
            (&Effect::Instantiated(id), Some(Kind::GraphInstantiate(new))) => {
                let Some(graph) = process.graphs.get(id) else { return };
                self.graphs.insert(id, Rc::new(TimedGraph::new(graph, new.gpu_graph, &self.indexes)));
                self.by_number.insert(new.gpu_graph, id);
            }
            (Effect::GraphDestroyed(id), _) => {
                self.destroyed.push_back(*id);
                let forgotten = (self.destroyed.len() > MOST_DESTROYED).then(|| self.destroyed.pop_front()).flatten();
                if let Some(graph) = forgotten.and_then(|id| self.graphs.remove(&id)) {
                    self.by_number.remove(&graph.number);
                }
            }
            _ => {}
        }
    }
}
