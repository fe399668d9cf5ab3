//! Makes up one process's events, call by call.

use std::path::Path;

use graphwatch_protos::trace::{self, Definitions, Event, event::Kind};
use graphwatch_tests::TraceFile;

pub const STREAM: u64 = 0x100;
pub const BASE: u64 = 0x7f00_0000_0000;
const CHUNK_EVENTS: usize = 4000;

pub fn block(index: u64) -> u64 {
    BASE + index * 512
}

pub fn copy(source: u64, destination: u64) -> Kind {
    Kind::Copy(trace::Copy { source, destination, bytes: 512, ..Default::default() })
}

pub fn allocate_block(address: u64) -> Kind {
    Kind::BlockAlloc(trace::BlockAlloc { address, bytes: 512, ..Default::default() })
}

pub fn free_block(address: u64) -> Kind {
    Kind::BlockFree(trace::BlockFree { address, ..Default::default() })
}

#[derive(Default)]
pub struct Script {
    events: Vec<Event>,
    random_state: u64,
}

impl Script {
    /// Graph 1 copies block 0 to block 1.
    pub fn with_one_graph() -> Self {
        let mut script = Self::default();
        script.allocate(block(0), 512);
        script.allocate(block(1), 512);
        script.capture(1, |script| script.call(copy(block(0), block(1))));
        script
    }

    /// The same numbers in every run.
    pub fn random(&mut self, below: u64) -> u64 {
        self.random_state = self.random_state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random_state >> 33) % below
    }

    /// Times vary, so that the trace compresses no better than a real one.
    pub fn on(&mut self, stream: u64, kind: Kind) -> &mut Event {
        let start_delta = self.random(9000) as i64;
        self.events.push(Event { start_delta, thread: 1, stream, kind: Some(kind), ..Event::default() });
        self.events.last_mut().unwrap()
    }

    pub fn call(&mut self, kind: Kind) {
        self.on(STREAM, kind);
    }

    pub fn allocate(&mut self, address: u64, bytes: u64) {
        self.call(Kind::Alloc(trace::Alloc { address, bytes, ..Default::default() }));
    }

    /// Has the stream `later` wait for `earlier`.
    pub fn order(&mut self, earlier: u64, event: u64, later: u64) {
        self.on(earlier, Kind::EventRecord(trace::EventRecord { event, external: false }));
        self.on(later, Kind::EventWait(trace::EventWait { event, external: false }));
    }

    pub fn capture(&mut self, graph: u64, body: impl FnOnce(&mut Self)) {
        self.call(Kind::CaptureBegin(trace::CaptureBegin { graph, ..Default::default() }));
        body(self);
        self.call(Kind::CaptureEnd(trace::CaptureEnd { graph }));
        self.instantiate(graph);
    }

    /// The executable graph gets the same handle.
    pub fn instantiate(&mut self, graph: u64) {
        self.call(Kind::GraphInstantiate(trace::GraphInstantiate { exec: graph, graph, ..Default::default() }));
    }

    pub fn replay(&mut self, exec: u64) {
        self.call(Kind::GraphLaunch(trace::GraphLaunch { exec }));
    }

    pub fn write(mut self, path: &Path) {
        self.call(Kind::ProcessEnd(trace::ProcessEnd::default()));
        let mut file = TraceFile::create(path, 1);
        self.events.chunks(CHUNK_EVENTS).for_each(|events| file.write(Definitions::default(), events, 1));
    }
}
