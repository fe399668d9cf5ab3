//! Executable graphs: their nodes, the memory that they touch, and their replays.

mod events;
mod footprint;
mod template;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use footprint::{Footprint, Port, Residue, Use};
pub use template::{Content, Node};
pub(super) use template::{TemplateId, Templates};

use super::streams::Clock;
use super::{Call, CaptureId, Moment, Places};

/// One life of a `CUgraphExec`, counted from 1: the number that reports show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GraphId(pub u32);

impl std::fmt::Display for GraphId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "graph {}", self.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Launched {
    pub call: Call,
    pub moment: Moment,
}

pub struct Graph {
    pub id: GraphId,
    /// The start of its capture, or the creation of the graph that it was built in.
    pub created: Call,
    pub capture: Option<CaptureId>,
    pub capture_ended: Option<Call>,
    pub instantiated: Call,
    pub nodes: Vec<Node>,
    /// As of the last replay or instantiation.
    pub footprint: Footprint,
    /// Counts the footprints that it has had. Port indexes hold only within one.
    pub revision: u32,
    /// While the rules see a replay, this and `last_replay` do not yet include it.
    pub replays: u64,
    pub last_replay: Option<Launched>,
    /// The replay before the last.
    pub previous_replay: Option<Call>,
    /// How many of the latest replays, in a row, had an input that was written since the replay before.
    pub fresh_run: u64,
    /// How many of the latest replays, in a row, came from one call site.
    pub site_run: u64,
    /// The ports that were touched outside graphs, freed or unmapped since the last replay; at first, all of them.
    pub changed_ports: Vec<usize>,
    /// The driver runs the replays of one graph in order, whatever their streams.
    pub(super) clock: Clock,
    edited: bool,
}

impl Graph {
    /// The ports in `changed_ports`.
    pub fn changed(&self) -> impl Iterator<Item = &Port> {
        self.changed_ports.iter().map(|&port| &self.footprint.ports[port])
    }

    /// The sequence number of the last replay; 0 before the first.
    pub fn last_sequence(&self) -> u64 {
        self.last_replay.map_or(0, |replay| replay.call.sequence)
    }
}

#[derive(Default)]
pub struct Graphs {
    live: FxHashMap<GraphId, Graph>,
    by_handle: FxHashMap<u64, GraphId>,
    by_last_replay: BTreeMap<u64, GraphId>,
    instantiated: u32,
    pub(super) templates: Templates,
    /// The graph that each open capture fills.
    pub(super) capturing: FxHashMap<CaptureId, TemplateId>,
}

impl Graphs {
    pub fn get(&self, id: GraphId) -> Option<&Graph> {
        self.live.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: GraphId) -> Option<&mut Graph> {
        self.live.get_mut(&id)
    }

    pub fn find(&self, exec: u64) -> Option<GraphId> {
        self.by_handle.get(&exec).copied()
    }

    /// The live graphs, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Graph> {
        self.live.values()
    }

    /// How many have been instantiated.
    pub fn count(&self) -> u32 {
        self.instantiated
    }

    /// The live graphs whose last replay came after `sequence`, the latest first.
    pub fn replayed_since(&self, sequence: u64) -> impl Iterator<Item = &Graph> {
        self.by_last_replay.range(sequence.saturating_add(1)..).rev().filter_map(|(_, id)| self.live.get(id))
    }

    pub(super) fn instantiate(&mut self, exec: u64, graph: u64, call: &Call, places: &mut Places) -> GraphId {
        self.destroy(exec, places);
        self.instantiated += 1;
        let id = GraphId(self.instantiated);
        let source = self.templates.find(graph);
        let template = source.and_then(|source| self.templates.get(source));
        let graph = Graph {
            id,
            created: template.map_or(*call, |template| template.created),
            capture: template.and_then(|template| template.capture),
            capture_ended: template.and_then(|template| template.capture_ended),
            instantiated: *call,
            nodes: source.map(|source| self.templates.flatten(source)).unwrap_or_default(),
            footprint: Footprint::default(),
            revision: 0,
            replays: 0,
            last_replay: None,
            previous_replay: None,
            fresh_run: 0,
            site_run: 0,
            changed_ports: Vec::new(),
            clock: Clock::default(),
            edited: true,
        };
        self.live.insert(id, graph);
        self.by_handle.insert(exec, id);
        self.refresh(id, places);
        id
    }

    pub(super) fn destroy(&mut self, exec: u64, places: &mut Places) {
        if let Some(graph) = self.by_handle.remove(&exec).and_then(|id| self.live.remove(&id)) {
            self.by_last_replay.remove(&graph.last_sequence());
            graph.footprint.ports.iter().for_each(|port| places.release(port.place, graph.id, graph.revision));
        }
    }

    fn edit(&mut self, exec: u64) -> Option<&mut Vec<Node>> {
        let graph = self.live.get_mut(self.by_handle.get(&exec)?)?;
        graph.edited = true;
        Some(&mut graph.nodes)
    }

    /// `cuGraphExecUpdate`: the nodes take their parameters from another graph, and keep their handles.
    pub(super) fn update(&mut self, exec: u64, graph: u64) {
        let mut new = self.templates.find(graph).map(|source| self.templates.flatten(source)).unwrap_or_default();
        if let Some(nodes) = self.edit(exec) {
            for (new, old) in new.iter_mut().zip(nodes.iter()) {
                (new.handle, new.root, new.enabled) = (old.handle, old.root, old.enabled);
            }
            *nodes = new;
        }
    }

    pub(super) fn set_node(&mut self, exec: u64, handle: u64, content: Content) {
        let mut inner = Vec::new();
        if let Content::Nested { bodies, .. } = &content {
            for &body in bodies {
                inner.extend(self.templates.flatten(body));
                self.templates.destroy(body);
            }
        }
        let Some(nodes) = self.edit(exec) else { return };
        match nodes.iter().position(|node| node.handle == handle) {
            Some(at) => {
                let root = nodes[at].root;
                let held = nodes[at + 1..].iter_mut().take_while(|node| node.root == root);
                held.zip(inner).for_each(|(old, new)| old.content = new.content);
                nodes[at].content = content;
            }
            // One of the nodes whose handles we never learnt has changed, so none of them can be believed.
            None => nodes.iter_mut().filter(|node| node.handle == 0).for_each(|node| node.content = Content::Other),
        }
    }

    pub(super) fn enable_node(&mut self, exec: u64, handle: u64, enabled: bool) {
        if let Some(node) = self.edit(exec).and_then(|nodes| nodes.iter_mut().find(|node| node.handle == handle)) {
            node.enabled = enabled;
        }
    }

    /// Brings the footprint up to date with the nodes.
    pub(super) fn refresh(&mut self, id: GraphId, places: &mut Places) {
        let Some(graph) = self.live.get_mut(&id).filter(|graph| graph.edited) else { return };
        let revision = graph.revision + 1;
        let footprint = Footprint::of(&graph.nodes, |buffer, port| places.watch(buffer, id, revision, port));
        graph.footprint.ports.iter().for_each(|port| places.release(port.place, id, graph.revision));
        graph.changed_ports = (0..footprint.ports.len()).collect();
        (graph.footprint, graph.revision, graph.edited) = (footprint, revision, false);
    }

    /// Whether something that the graph reads may have changed since its last replay.
    fn has_fresh_inputs(&self, graph: &Graph, places: &Places) -> bool {
        let since = graph.last_sequence();
        let rewritten = |port: &Port| {
            port.reads
                && !port.buffer.is_internal()
                && places.get(port.place).is_some_and(|place| place.written_since(since))
        };
        graph.footprint.reads_host
            || (!graph.footprint.pool_inputs.is_empty() && self.replayed_since(since).next().is_some())
            || graph.changed().any(rewritten)
    }

    pub(super) fn count_replay(&mut self, id: GraphId, launched: Launched, places: &mut Places) {
        let Some(fresh) = self.get(id).map(|graph| self.has_fresh_inputs(graph, places)) else { return };
        let Some(graph) = self.live.get_mut(&id) else { return };
        graph.previous_replay = graph.last_replay.map(|replay| replay.call);
        let same_site =
            graph.previous_replay.is_some_and(|previous| previous.stack.site() == launched.call.stack.site());
        graph.site_run = if same_site { graph.site_run + 1 } else { 1 };
        graph.fresh_run = if fresh { graph.fresh_run + 1 } else { 0 };
        self.by_last_replay.remove(&graph.last_sequence());
        self.by_last_replay.insert(launched.call.sequence, id);
        for port in graph.changed_ports.drain(..) {
            places.count_replay(graph.footprint.ports[port].place, id, graph.revision, port, graph.replays);
        }
        graph.replays += 1;
        graph.last_replay = Some(launched);
    }
}
