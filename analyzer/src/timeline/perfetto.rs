//! Writes Perfetto's TrackEvent format. Knows nothing of CUDA. Events may be written in any order of time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Write};

use graphwatch_protos::perfetto::{
    CounterDescriptor, DebugAnnotation, InternedData, InternedText, ProcessDescriptor, ThreadDescriptor, TracePacket,
    TrackDescriptor, TrackEvent, counter_descriptor::Unit, track_event::Type,
};
use rustc_hash::FxHashMap;

const PACKET_FIELD: u32 = 1;
const SEQUENCE: u32 = 1;
const SEQUENCE_STARTS: u32 = 1;
const USES_INTERNED_NAMES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Track(u64);

/// Slices that carry the same arrow are joined, in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrow(u64);

impl Arrow {
    /// Equal keys give the same arrow, so its two ends can be drawn with nothing kept in between.
    pub fn of(key: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(key))
    }
}

pub enum Value<'a> {
    Text(&'a str),
    Number(u64),
    Address(u64),
}

/// The slices of one track must nest or follow each other. One with no duration is drawn as a mark.
#[derive(Default)]
pub struct Slice<'a> {
    pub category: &'a str,
    pub name: &'a str,
    pub start: u64,
    pub duration: u64,
    pub details: &'a [(&'a str, Value<'a>)],
    pub arrows: &'a [Arrow],
}

#[derive(Default)]
struct Names(FxHashMap<Box<str>, u64>);

impl Names {
    /// The id of `text`; on first use its definition is added to `new`.
    fn id(&mut self, text: &str, new: &mut Vec<InternedText>) -> u64 {
        if let Some(&id) = self.0.get(text) {
            return id;
        }
        let id = self.0.len() as u64 + 1;
        self.0.insert(text.into(), id);
        new.push(InternedText { iid: Some(id), text: Some(text.to_owned()) });
        id
    }
}

/// Keeps the first write error for `finish`, so that drawing code need not handle one at each step.
pub struct Writer<'w> {
    out: &'w mut dyn Write,
    error: Option<io::Error>,
    encoded: Vec<u8>,
    bytes_written: u64,
    tracks: u64,
    categories: Names,
    names: Names,
    detail_names: Names,
    detail_texts: Names,
}

impl<'w> Writer<'w> {
    pub fn new(out: &'w mut dyn Write) -> Self {
        let mut writer = Self {
            out,
            error: None,
            encoded: Vec::new(),
            bytes_written: 0,
            tracks: 0,
            categories: Names::default(),
            names: Names::default(),
            detail_names: Names::default(),
            detail_texts: Names::default(),
        };
        writer.packet(TracePacket { sequence_flags: Some(SEQUENCE_STARTS), ..Default::default() });
        writer
    }

    pub fn process_track(&mut self, pid: i32, name: &str, command: &[String]) -> Track {
        let process = ProcessDescriptor { pid: Some(pid), process_name: Some(name.into()), cmdline: command.into() };
        self.describe(TrackDescriptor { process: Some(process), ..Default::default() })
    }

    pub fn thread_track(&mut self, pid: i32, tid: i64, name: &str) -> Track {
        let thread = ThreadDescriptor { pid: Some(pid), tid: Some(tid), thread_name: Some(name.into()) };
        self.describe(TrackDescriptor { thread: Some(thread), ..Default::default() })
    }

    /// Tracks with one parent and one name are shown as one.
    pub fn track(&mut self, parent: Track, name: &str) -> Track {
        self.describe(TrackDescriptor { parent_uuid: Some(parent.0), name: Some(name.into()), ..Default::default() })
    }

    pub fn bytes_track(&mut self, parent: Track, name: &str) -> Track {
        self.describe(TrackDescriptor {
            parent_uuid: Some(parent.0),
            name: Some(name.into()),
            counter: Some(CounterDescriptor { unit: Some(Unit::SizeBytes.into()) }),
            ..Default::default()
        })
    }

    pub fn slice(&mut self, track: Track, slice: &Slice) {
        let mut new = InternedData::default();
        let first = TrackEvent {
            category_iids: vec![self.categories.id(slice.category, &mut new.event_categories)],
            name_iid: Some(self.names.id(slice.name, &mut new.event_names)),
            debug_annotations: slice.details.iter().map(|(name, value)| self.detail(name, value, &mut new)).collect(),
            flow_ids: slice.arrows.iter().map(|arrow| arrow.0).collect(),
            ..event(track, if slice.duration == 0 { Type::Instant } else { Type::SliceBegin })
        };
        self.packet(TracePacket {
            interned_data: (new != InternedData::default()).then_some(new),
            sequence_flags: Some(USES_INTERNED_NAMES),
            ..at(slice.start, first)
        });
        if slice.duration > 0 {
            self.packet(at(slice.start.saturating_add(slice.duration), event(track, Type::SliceEnd)));
        }
    }

    pub fn counter(&mut self, track: Track, time: u64, value: u64) {
        self.packet(at(time, TrackEvent { counter_value: Some(value as i64), ..event(track, Type::Counter) }));
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    pub fn finish(self) -> io::Result<()> {
        self.error.map_or_else(|| self.out.flush(), Err)
    }

    fn detail(&mut self, name: &str, value: &Value, new: &mut InternedData) -> DebugAnnotation {
        let name_iid = Some(self.detail_names.id(name, &mut new.debug_annotation_names));
        let mut detail = DebugAnnotation { name_iid, ..Default::default() };
        match *value {
            Value::Number(number) => detail.uint_value = Some(number),
            Value::Address(address) => detail.pointer_value = Some(address),
            Value::Text(text) => {
                detail.string_value_iid = Some(self.detail_texts.id(text, &mut new.debug_annotation_string_values));
            }
        }
        detail
    }

    fn describe(&mut self, descriptor: TrackDescriptor) -> Track {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: Some(self.tracks), ..descriptor });
        self.packet(TracePacket { track_descriptor, ..Default::default() });
        Track(self.tracks)
    }

    fn packet(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = Some(SEQUENCE);
        self.encoded.clear();
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.encoded);
        self.bytes_written += self.encoded.len() as u64;
        if self.error.is_none() {
            self.error = self.out.write_all(&self.encoded).err();
        }
    }
}

fn event(track: Track, kind: Type) -> TrackEvent {
    TrackEvent { track_uuid: Some(track.0), r#type: Some(kind.into()), ..Default::default() }
}

fn at(time: u64, event: TrackEvent) -> TracePacket {
    TracePacket { timestamp: Some(time), track_event: Some(event), ..Default::default() }
}
