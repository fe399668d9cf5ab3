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

/// Keeps the first write error for `finish`, so that drawing code need not handle one at each step.
pub struct Writer<'w> {
    out: &'w mut dyn Write,
    most_bytes: u64,
    error: Option<io::Error>,
    encoded: Vec<u8>,
    bytes_written: u64,
    tracks: u64,
    tables: [FxHashMap<Box<str>, u64>; TABLES],
    /// Texts that the next packet must define.
    new_texts: Option<InternedData>,
    details: Vec<(Text, Value<Text>)>,
    arrows: Vec<u64>,
}

impl<'w> Writer<'w> {
    pub fn new(out: &'w mut dyn Write, most_bytes: u64) -> Self {
        let mut writer = Self {
            out,
            most_bytes,
            error: None,
            encoded: Vec::new(),
            bytes_written: 0,
            tracks: 0,
            tables: Default::default(),
            new_texts: None,
            details: Vec::new(),
            arrows: Vec::new(),
        };
        writer.packet(&mut TracePacket { sequence_flags: Some(SEQUENCE_STARTS), ..Default::default() });
        writer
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
                    let counter = event(self.uuid(ids, track), Type::Counter);
                    self.packet(&mut at(time, TrackEvent { counter_value: Some(value as i64), ..counter }));
                }
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes_written >= self.most_bytes
    }

    pub fn finish(self) -> io::Result<()> {
        self.error.map_or_else(|| self.out.flush(), Err)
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
        self.packet(&mut TracePacket { track_descriptor: Some(descriptor), ..Default::default() });
        ids.tracks[track.0 as usize] = TrackState::Described(Uuid(self.tracks));
        Uuid(self.tracks)
    }

    fn slice(&mut self, ids: &mut Ids, slice: &PlacedSlice) {
        let track = self.uuid(ids, slice.track);
        let first = TrackEvent {
            category_iids: vec![self.intern(ids, Table::Categories, slice.category)],
            name_iid: Some(self.intern(ids, Table::Names, slice.name)),
            debug_annotations: (0..self.details.len()).map(|index| self.detail(ids, self.details[index])).collect(),
            flow_ids: self.arrows.clone(),
            ..event(track, if slice.duration == 0 { Type::Instant } else { Type::SliceBegin })
        };
        let interned_data = self.new_texts.take();
        self.packet(&mut TracePacket {
            interned_data,
            sequence_flags: Some(USES_INTERNED_NAMES),
            ..at(slice.start, first)
        });
        if slice.duration > 0 {
            self.packet(&mut at(slice.start.saturating_add(slice.duration), event(track, Type::SliceEnd)));
        }
    }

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

    fn packet(&mut self, packet: &mut TracePacket) {
        packet.trusted_packet_sequence_id = Some(SEQUENCE);
        self.encoded.clear();
        prost::encoding::message::encode(PACKET_FIELD, packet, &mut self.encoded);
        self.bytes_written += self.encoded.len() as u64;
        if self.error.is_none() {
            self.error = self.out.write_all(&self.encoded).err();
        }
    }
}

fn event(track: Uuid, kind: Type) -> TrackEvent {
    TrackEvent { track_uuid: Some(track.0), r#type: Some(kind.into()), ..Default::default() }
}

fn at(time: u64, event: TrackEvent) -> TracePacket {
    TracePacket { timestamp: Some(time), track_event: Some(event), ..Default::default() }
}
