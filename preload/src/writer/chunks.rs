//! Builds chunks from the channel's records, and appends them to the output.

use std::time::{Duration, Instant};

use graphwatch_protos::frame::{Header, MAX_PAYLOAD_BYTES, Packer};
use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Capability, Chunk, Event, Lost, ProcessInfo};
use prost::Message;

use super::arguments::ArgumentTable;
use super::definitions::Definer;
use super::output::Output;
use super::process_info;
use crate::record::channel::{Consumer, Patience, Record};
use crate::record::{self, now};

/// The field number of `Chunk::events`.
const EVENTS_FIELD: u32 = 7;
const CHUNK_EVENT_BYTES: usize = 256 << 10;
/// Stacks can be large, so a chunk also ends after this many new stacks and argument sets.
const CHUNK_DEFINITIONS: usize = 512;
/// An epoch ends when its events, or the table of its arguments, reach this size.
const EPOCH_BYTES: usize = 8 << 20;
const PROCESS_REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Tick,
    /// The process may be dying. Nothing is waited for, and nothing is compressed, since zstd calls `malloc`.
    Flush,
}

pub struct Chunks {
    consumer: Consumer,
    builder: Builder,
    reported_panic: bool,
}

impl Chunks {
    pub fn new() -> Self {
        Self { consumer: Consumer::new(), builder: Builder::new(), reported_panic: false }
    }

    /// Writes what the channel holds.
    pub fn write(&mut self, urgency: Urgency) {
        let builder = &mut self.builder;
        builder.urgency = urgency;
        builder.lost += self.consumer.take_dropped();
        let patience = if urgency == Urgency::Tick { Patience::Wait } else { Patience::None };
        self.consumer.drain(patience, |record, payload| builder.add(record, payload));
        if record::has_panicked() && !std::mem::replace(&mut self.reported_panic, true) {
            let detail = "stopped by an internal error".into();
            builder.add_own(Kind::Capability(Capability { name: "recorder".into(), active: false, detail }));
            builder.lost += 1;
        }
        builder.report_loss();
        builder.end_chunk();
    }
}

struct Builder {
    output: Output,
    packer: Packer,
    definer: Definer,
    arguments: ArgumentTable,
    urgency: Urgency,
    /// All of the next chunk but its events, which are encoded as they come.
    chunk: Chunk,
    events: Vec<u8>,
    event_count: u64,
    /// How many of the program's events are gone if this chunk cannot be written.
    at_stake: u64,
    previous_start: i64,
    payload: Vec<u8>,
    epoch_bytes: usize,
    process: ProcessInfo,
    /// When `process` was last refreshed, and whether it may have changed since.
    process_refreshed: Instant,
    process_stale: bool,
    /// Events that are gone, and that no `Lost` event has yet reported.
    lost: u64,
}

impl Builder {
    fn new() -> Self {
        Self {
            output: Output::new(),
            packer: Packer::default(),
            definer: Definer::default(),
            arguments: ArgumentTable::default(),
            urgency: Urgency::Tick,
            chunk: Chunk::default(),
            events: Vec::new(),
            event_count: 0,
            at_stake: 0,
            previous_start: 0,
            payload: Vec::new(),
            epoch_bytes: 0,
            process: process_info::describe(),
            process_refreshed: Instant::now(),
            process_stale: true,
            lost: 0,
        }
    }

    fn add(&mut self, Record { mut event, thread_name, .. }: Record, payload: &[u8]) {
        self.report_loss();
        match &mut event.kind {
            Some(Kind::Launch(launch)) => launch.arguments = self.arguments.intern(payload, &mut self.definer),
            Some(Kind::ModuleLoad(_) | Kind::Compile(_)) => self.process_stale = true,
            Some(kind) => self.arguments.observe(kind),
            None => {}
        }
        self.definer.define_event(&event, thread_name);
        self.encode(&mut event);
        self.at_stake += 1;
        let pending = &self.definer.pending;
        if self.events.len() >= CHUNK_EVENT_BYTES || pending.stacks.len() + pending.arguments.len() >= CHUNK_DEFINITIONS
        {
            self.end_chunk();
        }
    }

    fn add_own(&mut self, kind: Kind) {
        self.encode(&mut Event { start_delta: now() as i64, kind: Some(kind), ..Event::default() });
    }

    fn report_loss(&mut self) {
        if self.lost != 0 {
            let events = std::mem::take(&mut self.lost);
            self.add_own(Kind::Lost(Lost { events }));
            self.at_stake += events;
        }
    }

    fn encode(&mut self, event: &mut Event) {
        let start = event.start_delta;
        if self.event_count == 0 {
            (self.chunk.base_time, self.previous_start) = (start as u64, start);
        }
        event.start_delta = start - std::mem::replace(&mut self.previous_start, start);
        prost::encoding::message::encode(EVENTS_FIELD, event, &mut self.events);
        self.event_count += 1;
    }

    fn end_chunk(&mut self) {
        if self.event_count == 0 {
            return;
        }
        let changed = self.refresh_process();
        self.chunk.process = (changed || self.epoch_bytes == 0).then(|| self.process.clone());
        self.chunk.definitions = Some(std::mem::take(&mut self.definer.pending));
        self.payload.clear();
        self.chunk.encode_raw(&mut self.payload);
        self.payload.append(&mut self.events);
        let written = self.payload.len() <= MAX_PAYLOAD_BYTES && self.append();

        let at_stake = std::mem::take(&mut self.at_stake);
        self.lost += if written { 0 } else { at_stake };
        self.chunk.index += 1;
        self.chunk.first_sequence += std::mem::take(&mut self.event_count);
        self.epoch_bytes += self.payload.len();
        if !written || self.epoch_bytes.max(self.arguments.held_bytes()) >= EPOCH_BYTES {
            self.start_epoch();
        }
    }

    fn append(&mut self) -> bool {
        let origin = self.output.origin;
        match self.urgency {
            Urgency::Tick => self.output.append(self.packer.pack(origin, &self.payload)),
            Urgency::Flush => {
                self.output.append(&[&Header::plain(origin, &self.payload).to_bytes()[..], &self.payload].concat())
            }
        }
    }

    fn start_epoch(&mut self) {
        self.chunk.epoch += 1;
        self.epoch_bytes = 0;
        self.definer.start_epoch();
        self.arguments.start_epoch();
    }

    fn refresh_process(&mut self) -> bool {
        let due = self.urgency == Urgency::Flush || self.process_refreshed.elapsed() >= PROCESS_REFRESH;
        if !(due && self.process_stale || process_info::lacks_driver(&self.process)) {
            return false;
        }
        (self.process_refreshed, self.process_stale) = (Instant::now(), false);
        process_info::refresh(&mut self.process)
    }
}
