//! Writes a one-process trace call by call, and replays it.

use graphwatch_analyzer::finding::Severity;
use graphwatch_analyzer::replay::Replay;
use graphwatch_analyzer::rules::RULES;
use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::{self, Chunk, Event, event::Kind, node::Placement};

pub const STREAM: u64 = 0x100;
pub const BASE: u64 = 0x7f00_0000_0000;

#[derive(Clone)]
pub struct Script {
    definitions: trace::Definitions,
    events: Vec<Event>,
}

pub fn fill(destination: u64, bytes: u64) -> Kind {
    Kind::Fill(trace::Fill { destination, bytes, value: 1, ..Default::default() })
}

pub fn copy(source: u64, destination: u64, bytes: u64) -> Kind {
    Kind::Copy(trace::Copy { source, destination, bytes, ..Default::default() })
}

pub fn small(bytes: impl Into<Vec<u8>>) -> trace::Parameter {
    let value = bytes.into();
    trace::Parameter { size: value.len() as u32, value, ..Default::default() }
}

pub fn large(size: u32, pointers: &[(u32, u64)]) -> trace::Parameter {
    let (pointer_offsets, pointers) = pointers.iter().copied().unzip();
    trace::Parameter { size, pointer_offsets, pointers, ..Default::default() }
}

impl Script {
    pub fn new() -> Self {
        let mut script = Self { definitions: Default::default(), events: Vec::new() };
        script.on(STREAM, Kind::StreamCreate(trace::StreamCreate { non_blocking: true }));
        script
    }

    /// Each call has a stack of its own, so that none looks like a repeat of another.
    pub fn on(&mut self, stream: u64, kind: Kind) -> &mut Event {
        let python_stack = self.events.len() as u32 + 1;
        self.events.push(Event { stream, thread: 1, context: 1, python_stack, kind: Some(kind), ..Event::default() });
        self.events.last_mut().unwrap()
    }

    pub fn call(&mut self, kind: Kind) {
        self.on(0, kind);
    }

    pub fn allocate(&mut self, address: u64, bytes: u64) {
        self.call(Kind::Alloc(trace::Alloc { address, bytes, ..Default::default() }));
    }

    pub fn free(&mut self, address: u64) {
        self.call(Kind::Free(trace::Free { address, ..Default::default() }));
    }

    pub fn allocate_tensor(&mut self, address: u64, bytes: u64) {
        self.call(Kind::BlockAlloc(trace::BlockAlloc { address, bytes, ..Default::default() }));
    }

    pub fn free_tensor(&mut self, address: u64) {
        self.call(Kind::BlockFree(trace::BlockFree { address, ..Default::default() }));
    }

    pub fn kernel(&mut self, name: &str, grid: [u32; 3], parameters: Vec<trace::Parameter>) -> Kind {
        let id = self.definitions.arguments.len() as u32 + 1;
        self.definitions.texts.push(trace::Text { id, text: name.into() });
        self.definitions.arguments.push(trace::Arguments {
            id,
            kernel: id,
            grid: grid.into(),
            parameters,
            ..Default::default()
        });
        Kind::Launch(trace::Launch { arguments: id })
    }

    /// `target` is the graph that the node is added to, or the executable graph in which it is changed.
    pub fn node(&mut self, placement: Placement, target: u64, handle: u64, kind: Kind) {
        let node =
            trace::Node { placement: placement.into(), handle, graph: target, exec: target, ..Default::default() };
        self.on(0, kind).node = Some(node.into());
    }

    /// Builds a graph with the explicit API. Its nodes' handles count up from `graph + 1`.
    pub fn build(&mut self, graph: u64, nodes: impl IntoIterator<Item = Kind>) {
        self.call(Kind::GraphCreate(trace::GraphCreate { graph }));
        (graph + 1..).zip(nodes).for_each(|(handle, kind)| self.node(Placement::Added, graph, handle, kind));
    }

    /// The executable graph gets the same handle.
    pub fn instantiate(&mut self, graph: u64) {
        self.call(Kind::GraphInstantiate(trace::GraphInstantiate { exec: graph, graph, ..Default::default() }));
    }

    /// Captures and instantiates what `body` puts on [`STREAM`].
    pub fn capture(&mut self, graph: u64, body: impl FnOnce(&mut Self)) {
        self.on(STREAM, Kind::CaptureBegin(trace::CaptureBegin { graph, ..Default::default() }));
        body(self);
        self.on(STREAM, Kind::CaptureEnd(trace::CaptureEnd { graph }));
        self.instantiate(graph);
    }

    pub fn replay(&mut self, stream: u64, exec: u64) {
        self.on(stream, Kind::GraphLaunch(trace::GraphLaunch { exec }));
    }

    /// Whether `rule` gives an error or a warning.
    pub fn fires(&self, rule: &str) -> bool {
        let rules: Vec<_> = RULES.iter().copied().filter(|info| info.name == rule).collect();
        assert_eq!(rules.len(), 1, "no rule {rule}");
        let mut replay = Replay::new(&rules, Default::default());
        let Self { definitions, events } = self.clone();
        replay.feed(
            Origin { run: 1, process: 1 },
            Chunk { definitions: Some(definitions), events, ..Chunk::default() },
            &mut (),
        );
        replay.finish().findings.iter().any(|finding| finding.severity > Severity::Note)
    }
}
