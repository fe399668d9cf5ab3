//! Graphs under construction (`CUgraph`), however they are built.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Action, Buffer, Call, CaptureId, Work};

/// Child and conditional graphs are followed no deeper than this.
const MOST_NESTING: usize = 16;
/// Children can hold copies of children, so a short trace could otherwise describe more nodes than memory holds.
const MOST_NODES: usize = 1 << 22;

#[derive(Clone, Debug)]
pub enum Content {
    Work(Rc<Work>),
    EventRecord(u64),
    EventWait(u64),
    /// Waits for something that the trace does not show.
    OpaqueWait,
    /// A child graph, or the bodies of a conditional node.
    Nested {
        bodies: Vec<TemplateId>,
        conditional: bool,
    },
    /// An empty node or a memory node.
    Other,
}

impl Content {
    /// A write of a value or a signal of a semaphore, which the host may be polling. No event has this handle.
    pub(crate) const SIGNAL: Self = Self::EventRecord(0);

    pub(crate) fn signals_the_host(&self) -> bool {
        match self {
            Self::Work(work) => matches!(work.action, Action::HostFunction),
            other => matches!(other, Self::EventRecord(0)),
        }
    }

    /// Stops trusting its pointers, and says whether any was trusted.
    pub(super) fn doubt(&mut self) -> bool {
        let Self::Work(work) = self else { return false };
        let is_trusted =
            work.trusted().next().is_some() || matches!(work.action, Action::Copy { pageable: Some(_), .. });
        if is_trusted {
            *work = Rc::new(work.doubted());
        }
        is_trusted
    }

    /// Adds a later part of the same call, such as another copy of a batch. False if they cannot share a node.
    pub(super) fn absorb(&mut self, part: &Self) -> bool {
        let (Self::Work(work), Self::Work(part)) = (self, part) else { return false };
        let work = Rc::make_mut(work);
        work.accesses.extend(part.accesses.iter().cloned());
        if matches!(part.action, Action::Copy { pageable: Some(_), .. }) {
            work.action = part.action.clone();
        }
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TemplateId(u64);

#[derive(Clone)]
struct Entry {
    handle: u64,
    content: Content,
    /// Positions of the nodes that it depends on. A capture's nodes need none: they arrive in a valid order.
    after: Vec<usize>,
}

#[derive(Clone)]
pub struct Template {
    pub created: Call,
    pub capture: Option<CaptureId>,
    pub capture_ended: Option<Call>,
    /// The buffers of its memory nodes.
    pub(crate) allocations: Vec<Rc<Buffer>>,
    entries: Vec<Entry>,
    handles: Vec<u64>,
}

/// A node of an executable graph, with children and conditional bodies laid out in line.
#[derive(Clone, Debug)]
pub struct Node {
    /// The `CUgraphNode`, where known.
    pub handle: u64,
    /// The handle of the outermost node that holds it; its own, if none does.
    pub(super) root: u64,
    pub content: Content,
    /// In the body of a conditional node, so it may not run.
    pub conditional: bool,
    pub enabled: bool,
}

impl Node {
    pub fn work(&self) -> Option<&Rc<Work>> {
        match &self.content {
            Content::Work(work) if self.enabled => Some(work),
            _ => None,
        }
    }

    pub(super) fn has_handle(&self) -> bool {
        self.handle != 0
    }

    /// Whether it waits for, or signals, something outside the graph.
    pub(super) fn orders(&self) -> bool {
        matches!(self.content, Content::EventRecord(_) | Content::EventWait(_) | Content::OpaqueWait)
            || self.content.signals_the_host()
    }
}

#[derive(Default)]
pub struct Templates {
    all: FxHashMap<TemplateId, Template>,
    by_handle: FxHashMap<u64, TemplateId>,
    nodes: FxHashMap<u64, (TemplateId, usize)>,
    /// The graphs that have trusted nodes whose handles have not been seen.
    with_unnamed_nodes: FxHashSet<TemplateId>,
    made: u64,
    entries: usize,
}

impl Templates {
    pub fn get(&self, id: TemplateId) -> Option<&Template> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: TemplateId) -> Option<&mut Template> {
        self.all.get_mut(&id)
    }

    pub fn find(&self, handle: u64) -> Option<TemplateId> {
        self.by_handle.get(&handle).copied()
    }

    /// A new, empty graph. It ends whatever had the handle before; 0 is no handle.
    pub fn create(&mut self, handle: u64, call: &Call) -> TemplateId {
        if let Some(old) = self.find(handle) {
            self.destroy(old);
        }
        self.made += 1;
        let id = TemplateId(self.made);
        let (allocations, entries, handles) = Default::default();
        let template = Template { created: *call, capture: None, capture_ended: None, allocations, entries, handles };
        self.all.insert(id, template);
        self.name(id, handle);
        id
    }

    pub fn name(&mut self, id: TemplateId, handle: u64) {
        if let Some(template) = self.all.get_mut(&id).filter(|_| handle != 0)
            && self.by_handle.insert(handle, id) != Some(id)
        {
            template.handles.push(handle);
        }
    }

    /// A deep copy. Its nodes have handles of their own, which the program learns later, if ever.
    pub fn copy(&mut self, original: TemplateId, call: &Call) -> TemplateId {
        self.copy_within(original, call, MOST_NESTING)
    }

    fn copy_within(&mut self, original: TemplateId, call: &Call, depth: usize) -> TemplateId {
        let id = self.create(0, call);
        let affordable = depth > 0 && self.entries < MOST_NODES && self.all.len() < MOST_NODES;
        let Some(mut copy) = self.all.get(&original).filter(|_| affordable).cloned() else { return id };
        copy.handles.clear();
        self.entries += copy.entries.len();
        for entry in &mut copy.entries {
            entry.handle = 0;
            if let Content::Nested { bodies, .. } = &mut entry.content {
                bodies.iter_mut().for_each(|body| *body = self.copy_within(*body, call, depth - 1));
            }
        }
        self.all.insert(id, copy);
        self.with_unnamed_nodes.insert(id);
        id
    }

    pub fn destroy(&mut self, id: TemplateId) {
        let mut doomed = vec![id];
        while let Some(id) = doomed.pop() {
            let Some(template) = self.all.remove(&id) else { continue };
            self.with_unnamed_nodes.remove(&id);
            self.entries -= template.entries.len();
            for handle in template.handles {
                if self.find(handle) == Some(id) {
                    self.by_handle.remove(&handle);
                }
            }
            for entry in template.entries {
                if self.nodes.get(&entry.handle).is_some_and(|&(owner, _)| owner == id) {
                    self.nodes.remove(&entry.handle);
                }
                if let Content::Nested { bodies, .. } = entry.content {
                    doomed.extend(bodies);
                }
            }
        }
    }

    pub fn add(&mut self, id: TemplateId, handle: u64, content: Content, dependencies: &[u64]) {
        let after = dependencies.iter().filter_map(|node| self.position(id, *node)).collect();
        let Some(template) = self.all.get_mut(&id) else { return };
        if handle == 0 {
            self.with_unnamed_nodes.insert(id);
        } else {
            self.nodes.insert(handle, (id, template.entries.len()));
        }
        template.entries.push(Entry { handle, content, after });
        self.entries += 1;
    }

    fn position(&self, id: TemplateId, node: u64) -> Option<usize> {
        self.nodes.get(&node).filter(|(owner, _)| *owner == id).map(|&(_, position)| position)
    }

    fn entry(&mut self, node: u64) -> Option<&mut Entry> {
        let &(id, position) = self.nodes.get(&node)?;
        self.all.get_mut(&id)?.entries.get_mut(position)
    }

    pub fn replace(&mut self, node: u64, content: Content) {
        let Some(entry) = self.entry(node) else { return self.doubt_unnamed_nodes() };
        if let Content::Nested { bodies, .. } = std::mem::replace(&mut entry.content, content) {
            bodies.into_iter().for_each(|body| self.destroy(body));
        }
    }

    /// Adds a later part of the call that made or changed `node`. False if it needs a node of its own.
    pub fn extend(&mut self, node: u64, part: &Content) -> bool {
        self.entry(node).is_some_and(|entry| entry.content.absorb(part))
    }

    pub fn doubt(&mut self, node: u64) {
        match self.entry(node) {
            Some(entry) => _ = entry.content.doubt(),
            None => self.doubt_unnamed_nodes(),
        }
    }

    /// The program has changed a node that it got from `cuGraphGetNodes`. It could be any whose handle is not known.
    fn doubt_unnamed_nodes(&mut self) {
        for id in std::mem::take(&mut self.with_unnamed_nodes) {
            let entries = self.all.get_mut(&id).into_iter().flat_map(|template| &mut template.entries);
            entries.filter(|entry| entry.handle == 0).for_each(|entry| _ = entry.content.doubt());
        }
    }

    /// The child node took over `graph` itself, with its handles, instead of a copy.
    pub fn move_into_child(&mut self, node: u64, graph: u64) {
        let (Some(moved), Some(&(parent, _))) = (self.find(graph), self.nodes.get(&node)) else { return };
        let is_child =
            |entry: &mut Entry| matches!(&entry.content, Content::Nested { bodies, .. } if *bodies != [moved]);
        if moved != parent && self.entry(node).is_some_and(is_child) {
            self.replace(node, Content::Nested { bodies: vec![moved], conditional: false });
        }
    }

    pub fn set_edge(&mut self, graph: u64, from: u64, to: u64, present: bool) {
        let from = self.find(graph).and_then(|id| self.position(id, from));
        if let (Some(from), Some(entry)) = (from, self.entry(to)) {
            entry.after.retain(|&position| position != from);
            entry.after.extend(present.then_some(from));
        }
    }

    pub fn name_node_in_clone(&mut self, clone: u64, original: u64, node: u64) {
        if let (Some(id), Some(&(_, position))) = (self.find(clone), self.nodes.get(&original)) {
            self.nodes.insert(node, (id, position));
            if let Some(entry) = self.entry(node) {
                entry.handle = node;
            }
        }
    }

    pub fn name_child(&mut self, node: u64, graph: u64) {
        if let Some(Entry { content: Content::Nested { bodies, .. }, .. }) = self.entry(node)
            && let Some(&body) = bodies.first()
        {
            self.name(body, graph);
        }
    }

    /// The buffers of the graph's memory nodes, and of those in its children.
    pub fn allocations(&self, id: TemplateId) -> Vec<Rc<Buffer>> {
        let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![id]);
        while let Some(id) = pending.pop() {
            let (Some(template), true) = (self.get(id), seen.insert(id)) else { continue };
            found.extend(template.allocations.iter().cloned());
            for entry in &template.entries {
                if let Content::Nested { bodies, .. } = &entry.content {
                    pending.extend(bodies);
                }
            }
        }
        found
    }

    /// The graph's nodes in an order in which they could run.
    pub fn flatten(&self, id: TemplateId) -> Vec<Node> {
        let mut nodes = Vec::new();
        self.flatten_into(&mut nodes, id, None, false, MOST_NESTING);
        nodes
    }

    fn flatten_into(&self, nodes: &mut Vec<Node>, id: TemplateId, root: Option<u64>, conditional: bool, depth: usize) {
        if depth == 0 || nodes.len() >= MOST_NODES {
            return;
        }
        let Some(template) = self.get(id) else { return };
        for position in dependencies_first(&template.entries) {
            let Entry { handle, content, .. } = &template.entries[position];
            let root = root.unwrap_or(*handle);
            nodes.push(Node { handle: *handle, root, content: content.clone(), conditional, enabled: true });
            if let Content::Nested { bodies, conditional: optional } = content {
                for &body in bodies {
                    self.flatten_into(nodes, body, Some(root), conditional || *optional, depth - 1);
                }
            }
        }
    }
}

/// A topological order that keeps the order of creation where the edges allow.
fn dependencies_first(entries: &[Entry]) -> Vec<usize> {
    let mut order = Vec::with_capacity(entries.len());
    let mut seen = vec![false; entries.len()];
    let mut pending: Vec<(usize, bool)> = (0..entries.len()).rev().map(|position| (position, false)).collect();
    while let Some((position, ready)) = pending.pop() {
        if ready {
            order.push(position);
        } else if !std::mem::replace(&mut seen[position], true) {
            pending.push((position, true));
            pending.extend(entries[position].after.iter().map(|&earlier| (earlier, false)));
        }
    }
    order
}
