//! The state of one traced process, rebuilt event by event. Every rule reads this one model.

mod access;
mod apply;
mod call;
pub mod captures;
mod definitions;
mod endings;
mod frame;
pub mod graphs;
mod id_map;
mod line;
pub mod memory;
mod places;
mod refine;
mod resolve;
mod rng_state;
mod spares;
mod step;
mod streams;
mod tally;
mod threads;

use std::borrow::Borrow;

use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::{Chunk, Event, ProcessInfo, event::Kind};

pub use access::{Access, Action, Touch, Work};
pub use call::{Call, StackId};
pub use captures::{Capture, CaptureId, Captures};
pub use definitions::Definitions;
pub use endings::Endings;
pub use frame::{Frame, NativeAddress};
pub use graphs::{Graph, GraphId, Graphs};
pub use line::Line;
pub use memory::{Buffer, Memory, Source};
pub use places::{Place, PlaceId, Places, PortRef, Visitor};
pub use step::{Effect, Step, Topics};
pub use streams::{Moment, StreamId, StreamKind, Streams};
pub use tally::Tally;
pub use threads::Threads;

pub use crate::compat::model::*;
pub use crate::knowledge::{Mode, Operand};

pub struct Process {
    pub origin: Origin,
    pub info: ProcessInfo,
    pub tally: Tally,
    pub definitions: Definitions,
    pub streams: Streams,
    pub memory: Memory,
    pub captures: Captures,
    pub graphs: Graphs,
    pub places: Places,
    pub threads: Threads,
    pub endings: Endings,
    /// The latest `backward()` call, which the autograd threads serve.
    pub backward: Option<Call>,
    /// The events now arriving restate what a size cap cut away, so their timing and counts mean nothing.
    pub in_snapshot: bool,
    rng_state: rng_state::RngState,
    spares: spares::Spares,
    epoch: u64,
    next_chunk: Option<u64>,
}

impl Process {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            info: ProcessInfo::default(),
            tally: Tally::default(),
            definitions: Definitions::default(),
            streams: Streams::default(),
            memory: Memory::default(),
            captures: Captures::default(),
            graphs: Graphs::default(),
            places: Places::default(),
            threads: Threads::default(),
            endings: Endings::default(),
            backward: None,
            in_snapshot: false,
            rng_state: rng_state::RngState::default(),
            spares: spares::Spares::default(),
            epoch: 0,
            next_chunk: None,
        }
    }

    /// Replays one chunk, and shows each of its events to `observe`.
    ///
    /// What every event goes through is inlined into this loop, and keeps its rare cases in functions of their own.
    pub fn advance(&mut self, chunk: impl Borrow<Chunk>, mut observe: impl FnMut(&Process, &Step, Topics)) {
        let chunk = chunk.borrow();
        if let Some(aside) = &chunk.aside {
            // The writer's own description knows the driver too.
            if self.next_chunk.is_none() {
                self.info = chunk.process.clone().unwrap_or_default();
            }
            return self.endings.add(aside.clone(), &mut self.tally);
        }
        let restates_what_we_know = chunk.snapshot && self.tally.events > 0 && !self.in_snapshot;
        self.tally.capped |= chunk.snapshot && self.next_chunk.is_none();
        let expected = self.next_chunk.unwrap_or(if chunk.snapshot { chunk.index } else { 0 });
        if chunk.index > expected {
            self.tally.missing_chunks = self.tally.missing_chunks.saturating_add(chunk.index - expected);
            self.tally.last_loss = Some(self.tally.events);
        }
        self.next_chunk = Some(chunk.index.saturating_add(1));
        if std::mem::replace(&mut self.epoch, chunk.epoch) != chunk.epoch {
            self.definitions.start_epoch();
        }
        if let Some(definitions) = &chunk.definitions {
            self.definitions.add(definitions);
        }
        if let Some(info) = &chunk.process {
            self.info = info.clone();
        }
        if restates_what_we_know {
            return;
        }
        self.in_snapshot = chunk.snapshot;
        let mut time = chunk.base_time;
        for event in &chunk.events {
            time = time.wrapping_add_signed(event.start_delta);
            let (call, stream) = (self.call_of(event, time), self.stream_of(event));
            let step = Step { event, call, stream, effect: self.take_in(event, call, stream) };
            self.tally.count(&step);
            self.threads.follow(&step);
            observe(self, &step, self.topics(&step));
            self.settle(&step);
            self.spares.keep(step.effect);
        }
    }

    #[inline(always)]
    fn call_of(&mut self, event: &Event, time: u64) -> Call {
        self.tally.events += 1;
        let served = self.served(event.thread).map_or(0, |backward| backward.stack.python);
        let stack = StackId { python: event.python_stack, served, native: event.native_stack };
        Call { sequence: self.tally.events, time, thread: event.thread, api: event.api, stack }
    }

    #[inline(always)]
    fn stream_of(&mut self, event: &Event) -> StreamId {
        match &event.kind {
            Some(Kind::StreamCreate(new)) if event.result == 0 => {
                self.streams.create(event.stream, new.non_blocking);
                StreamId::default()
            }
            _ => self.streams.resolve(event.stream, event.context, event.thread),
        }
    }

    #[inline(always)]
    fn take_in(&mut self, event: &Event, call: Call, stream: StreamId) -> Effect {
        if self.captures.may_change_with(event) {
            self.follow_captures(event, call, stream);
        }
        match &event.kind {
            Some(kind) if event.result == 0 => self.apply(event, kind, call, stream),
            None if event.result == 0 && event.node.is_some() => {
                self.place_node(event, self.captures.of_stream(stream), graphs::Content::Other);
                Effect::None
            }
            _ => Effect::None,
        }
    }

    fn follow_captures(&mut self, event: &Event, call: Call, stream: StreamId) {
        let principal = self.principal(&call);
        self.captures.apply(&captures::Seen { event, call: &call, stream, principal, definitions: &self.definitions });
    }

    #[inline(always)]
    fn topics(&self, step: &Step) -> Topics {
        let mut topics = Topics::of(step.event);
        if !self.captures.open().is_empty() {
            topics = topics.and(Topics::DURING_CAPTURE);
        }
        match &step.effect {
            Effect::Ran(work, _) if work.accesses.iter().any(|access| access.buffer.place.get().is_some()) => {
                topics.and(Topics::GRAPH_MEMORY)
            }
            _ => topics,
        }
    }

    /// The thread that a call works for: its own, or on an autograd thread the one that called `backward()`.
    pub fn principal(&self, call: &Call) -> u32 {
        self.served(call.thread).map_or(call.thread, |backward| backward.thread)
    }

    fn served(&self, thread: u32) -> Option<&Call> {
        self.backward
            .as_ref()
            .filter(|backward| backward.thread != thread && self.definitions.is_autograd_thread(thread))
    }

    /// The open capture that a call works for.
    #[inline]
    pub fn capture_of_caller(&self, call: &Call) -> Option<CaptureId> {
        if self.captures.open().is_empty() {
            return None;
        }
        self.captures.of_caller(call.thread).or_else(|| self.captures.of_caller(self.principal(call)))
    }
}
