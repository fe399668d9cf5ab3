//! Writes Perfetto's TrackEvent format. Knows nothing of CUDA. Events may be written in any order of time.

use std::io::{self, Write};

use graphwatch_protos::perfetto::{
    CounterDescriptor, DebugAnnotation, InternedData, InternedText, ProcessDescriptor, ThreadDescriptor, TracePacket,
    TrackDescriptor, TrackEvent, counter_descriptor::Unit, track_event::Type,
};
use rustc_hash::FxHashMap;

use super::canvas::{Item, PlacedSlice, Text, Track, TrackKind, Value};

const PACKET_FIELD: u32 = 1;
const SEQUENCE: u32 = 1;
const SEQUENCE_STARTS: u32 = 1;
const USES_INTERNED_NAMES: u32 = 2;

/// Perfetto interns each of these kinds of text separately.
#[derive(Clone, Copy)]
enum Table {
    Categories,
    Names,
    DetailNames,
    DetailTexts,
}

const TABLES: usize = 4;

/// A track's id in the file.
#[derive(Clone, Copy)]
pub struct Uuid(u64);

/// What one canvas's tracks and texts are called in the file.
#[derive(Default)]
pub struct Ids {
    tracks: Vec<TrackState>,
    /// Each with its id in each table where it has been used.
    texts: Vec<(Box<str>, [Option<u64>; TABLES])>,
}

enum TrackState {
    /// A track is described on first use, so that none is left empty by the size cap.
    Unused(Box<TrackKind>),
    Described(Uuid),
}

impl Ids {
    /// For `Canvas::of_process`.
    pub fn of_process(track: Uuid) -> Self {
        Self { tracks: vec![TrackState::Described(track)], texts: Vec::new() }
    }
}

pub struct Writer<'w> {
    output: Output<'w>,
    most_bytes: u64,
    tracks: u64,
    interner: Interner,
    /// Of the next slice.
    details: Vec<(Text, Value<Text>)>,
    arrows: Vec<u64>,
    /// Packets are large and hold lists, so one of each shape is kept and overwritten.
    begin: TracePacket,
    end: TracePacket,
    counter: TracePacket,
}

impl<'w> Writer<'w> {
    pub fn new(out: &'w mut dyn Write, most_bytes: u64) -> Self {
        let mut output = Output { out, error: None, encoded: Vec::new(), bytes_written: 0 };
        output.write(&mut TracePacket { sequence_flags: Some(SEQUENCE_STARTS), ..Default::default() });
        Self {
            output,
            most_bytes,
            tracks: 0,
            interner: Interner::default(),
            details: Vec::new(),
            arrows: Vec::new(),
            begin: TracePacket { sequence_flags: Some(USES_INTERNED_NAMES), ..Default::default() },
            end: TracePacket::default(),
            counter: TracePacket::default(),
        }
    }

    /// `items` are the next of the canvas that `ids` belongs to, and end with a whole slice.
    pub fn write(&mut self, ids: &mut Ids, items: impl IntoIterator<Item = Item>) {
        for item in items {
            match item {
                Item::Text(text) => ids.texts.push((text, [None; TABLES])),
                Item::Track(kind) => ids.tracks.push(TrackState::Unused(kind)),
                Item::Detail(name, value) => self.details.push((name, value)),
                Item::Arrow(arrow) => self.arrows.push(arrow.0),
                Item::Slice(slice) => {
                    if slice.ignores_cap || !self.is_full() {
                        self.slice(ids, &slice);
                    }
                    self.details.clear();
                    self.arrows.clear();
                }
                Item::Counter { .. } if self.is_full() => {}
                Item::Counter { track, time, value } => {
                    let track = self.uuid(ids, track);
                    place(&mut self.counter, track, time, Type::Counter).counter_value = Some(value as i64);
                    self.output.write(&mut self.counter);
                }
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.output.bytes_written >= self.most_bytes
    }

    pub fn finish(self) -> io::Result<()> {
        self.output.error.map_or_else(|| self.output.out.flush(), Err)
    }

    /// Describes the track, if that has not been done.
    pub fn uuid(&mut self, ids: &mut Ids, track: Track) -> Uuid {
        let state = &mut ids.tracks[track.0 as usize];
        let kind = match state {
            TrackState::Described(uuid) => return *uuid,
            TrackState::Unused(kind) => kind.as_ref().clone(),
        };
        let mut descriptor = TrackDescriptor::default();
        match kind {
            TrackKind::Process { pid, name, command } => {
                descriptor.process =
                    Some(ProcessDescriptor { pid: Some(pid), process_name: Some(name), cmdline: command });
            }
            TrackKind::Thread { pid, tid, name } => {
                descriptor.thread = Some(ThreadDescriptor { pid: Some(pid), tid: Some(tid), thread_name: Some(name) });
            }
            TrackKind::Slices { parent, name } => {
                (descriptor.parent_uuid, descriptor.name) = (Some(self.uuid(ids, parent).0), Some(name));
            }
            TrackKind::Bytes { parent, name } => {
                (descriptor.parent_uuid, descriptor.name) = (Some(self.uuid(ids, parent).0), Some(name));
                descriptor.counter = Some(CounterDescriptor { unit: Some(Unit::SizeBytes.into()) });
            }
        }
        self.tracks += 1;
        descriptor.uuid = Some(self.tracks);
        self.output.write(&mut TracePacket { track_descriptor: Some(descriptor), ..Default::default() });
        ids.tracks[track.0 as usize] = TrackState::Described(Uuid(self.tracks));
        Uuid(self.tracks)
    }

    fn slice(&mut self, ids: &mut Ids, slice: &PlacedSlice) {
        let track = self.uuid(ids, slice.track);
        let kind = if slice.duration == 0 { Type::Instant } else { Type::SliceBegin };
        let event = place(&mut self.begin, track, slice.start, kind);
        event.category_iids.clear();
        event.category_iids.push(self.interner.intern(ids, Table::Categories, slice.category));
        event.name_iid = Some(self.interner.intern(ids, Table::Names, slice.name));
        event.debug_annotations.clear();
        event.debug_annotations.extend(self.details.iter().map(|&detail| self.interner.detail(ids, detail)));
        event.flow_ids.clone_from(&self.arrows);
        self.begin.interned_data = self.interner.new_texts.take();
        self.output.write(&mut self.begin);
        if slice.duration > 0 {
            place(&mut self.end, track, slice.start.saturating_add(slice.duration), Type::SliceEnd);
            self.output.write(&mut self.end);
        }
    }
}

fn place(packet: &mut TracePacket, track: Uuid, time: u64, kind: Type) -> &mut TrackEvent {
    packet.timestamp = Some(time);
    let event = packet.track_event.get_or_insert_default();
    (event.track_uuid, event.r#type) = (Some(track.0), Some(kind.into()));
    event
}

#[derive(Default)]
struct Interner {
    tables: [FxHashMap<Box<str>, u64>; TABLES],
    /// Texts that the next packet must define.
    new_texts: Option<InternedData>,
}

impl Interner {
    fn detail(&mut self, ids: &mut Ids, (name, value): (Text, Value<Text>)) -> DebugAnnotation {
        let name_iid = Some(self.intern(ids, Table::DetailNames, name));
        let mut detail = DebugAnnotation { name_iid, ..Default::default() };
        match value {
            Value::Number(number) => detail.uint_value = Some(number),
            Value::Address(address) => detail.pointer_value = Some(address),
            Value::Text(text) => detail.string_value_iid = Some(self.intern(ids, Table::DetailTexts, text)),
        }
        detail
    }

    fn intern(&mut self, ids: &mut Ids, table: Table, text: Text) -> u64 {
        let (text, known) = &mut ids.texts[text.0 as usize];
        *known[table as usize].get_or_insert_with(|| {
            let interned = &mut self.tables[table as usize];
            if let Some(&id) = interned.get(text) {
                return id;
            }
            let id = interned.len() as u64 + 1;
            interned.insert(text.clone(), id);
            let new = self.new_texts.get_or_insert_default();
            let list = match table {
                Table::Categories => &mut new.event_categories,
                Table::Names => &mut new.event_names,
                Table::DetailNames => &mut new.debug_annotation_names,
                Table::DetailTexts => &mut new.debug_annotation_string_values,
            };
            list.push(InternedText { iid: Some(id), text: Some(text.to_string()) });
            id
        })
    }
}

/// Keeps the first write error for the end, so that drawing code need not handle one at each step.
struct Output<'w> {
    out: &'w mut dyn Write,
    error: Option<io::Error>,
    encoded: Vec<u8>,
    bytes_written: u64,
}

impl Output<'_> {
    fn write(&mut self, packet: &mut TracePacket) {
        packet.trusted_packet_sequence_id = Some(SEQUENCE);
        self.encoded.clear();
        prost::encoding::message::encode(PACKET_FIELD, packet, &mut self.encoded);
        self.bytes_written += self.encoded.len() as u64;
        if self.error.is_none() {
            self.error = self.out.write_all(&self.encoded).err();
        }
    }
}
