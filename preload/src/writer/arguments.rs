//! Turns a launch's raw bytes into an `Arguments` definition and its details, once an epoch for each distinct set.

use graphwatch_protos::trace::{ArgumentDetails, Arguments, Parameter, SMALL_PARAMETER_BYTES};
use prost::Message;
use rustc_hash::FxHashMap;

use super::definitions::Definer;
use super::noise::{Noise, differences};
use super::ranges::Ranges;
use super::raw_launch::{LaunchHeader, RawLaunch};
use crate::code::CodeTable;
use crate::record::RawCall;
use crate::record::intern::ParameterSlot;

/// All that is written about a set of arguments, before it has an id.
#[derive(Message)]
pub struct Described {
    #[prost(message, required, tag = "1")]
    pub arguments: Arguments,
    #[prost(message, required, tag = "2")]
    details: ArgumentDetails,
}

#[derive(Clone, Copy)]
pub struct Occasion {
    /// A node's arguments are always written exactly.
    pub is_node: bool,
    /// False in a process that may be dying.
    pub may_unpack: bool,
}

/// The latest definition for a key.
struct Entry {
    id: u32,
    /// Empty unless the definition holds the packed arguments.
    packed: Box<[u8]>,
    unknown_offsets: Box<[u32]>,
}

impl Entry {
    fn describes(&self, packed: &[u8], exactly: bool) -> bool {
        if self.unknown_offsets.is_empty() {
            return self.packed.is_empty() || *self.packed == *packed;
        }
        !exactly && differences(&self.packed, packed).all(|offset| self.unknown_offsets.binary_search(&offset).is_ok())
    }
}

#[derive(Default)]
pub struct ArgumentTable {
    pub ranges: Ranges,
    pub codes: CodeTable,
    /// The code and packed arguments in the chunk that is being built.
    pub pending_bytes: usize,
    /// By the bytes that end up in the `Arguments`, so that the noise in large parameters makes no new entry.
    entries: FxHashMap<Box<[u8]>, Entry>,
    noise: Noise,
    key: Vec<u8>,
    last_id: u32,
    held_bytes: usize,
}

impl ArgumentTable {
    pub fn start_epoch(&mut self) {
        self.entries.clear();
        (self.last_id, self.held_bytes) = (0, 0);
    }

    /// Roughly the memory that this epoch's entries take.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn intern(&mut self, payload: &[u8], occasion: Occasion, definer: &mut Definer) -> u32 {
        let Some(launch) = RawLaunch::parse(payload) else { return 0 };
        self.make_key(payload, &launch);
        match self.entries.get(self.key.as_slice()) {
            Some(entry) if entry.describes(launch.packed, occasion.is_node) => return entry.id,
            Some(entry) if !occasion.is_node => self.noise.count(&launch.header, &entry.packed, launch.packed),
            _ => {}
        }
        if occasion.may_unpack {
            self.codes.find(launch.header.image, launch.header.kernel);
        }
        let mut described = self.describe(payload);
        let details = &mut described.details;
        let packed = Box::<[u8]>::from(details.packed.as_slice());
        if !occasion.is_node && !packed.is_empty() {
            self.leave_out_noise(&launch.header, details);
        }
        self.held_bytes += self.key.len().next_power_of_two() + 2 * size_of::<(Box<[u8]>, Entry)>() + packed.len();
        let unknown_offsets = details.unknown_offsets.as_slice().into();
        let id = self.define(described, definer);
        self.entries.insert(self.key.as_slice().into(), Entry { id, packed, unknown_offsets });
        id
    }

    fn make_key(&mut self, payload: &[u8], launch: &RawLaunch) {
        self.key.clear();
        self.key.extend(&payload[..LaunchHeader::BYTES]);
        self.key.extend(launch.call);
        for (slot, value) in launch.values() {
            if slot.size <= SMALL_PARAMETER_BYTES {
                self.key.extend(value);
                continue;
            }
            for (offset, pointer) in self.ranges.pointers(slot, value) {
                self.key.extend(offset.to_ne_bytes());
                self.key.extend(pointer.to_ne_bytes());
            }
            self.key.extend((slot.size as u32).to_ne_bytes());
        }
    }

    fn leave_out_noise(&self, header: &LaunchHeader, details: &mut ArgumentDetails) {
        let ArgumentDetails { packed, unknown_offsets, pointer_offsets, .. } = details;
        for offset in self.noise.offsets(header).filter(|offset| pointer_offsets.binary_search(&(offset & !7)).is_err())
        {
            packed.iter_mut().skip(offset as usize).take(4).for_each(|byte| *byte = 0);
            unknown_offsets.push(offset);
        }
    }

    /// Gives the arguments a new id in this epoch.
    pub fn define(&mut self, Described { arguments, details }: Described, definer: &mut Definer) -> u32 {
        self.last_id += 1;
        definer.text(arguments.kernel);
        definer.pending.arguments.push(Arguments { id: self.last_id, ..arguments });
        if details.code != 0 || details.call.is_some() {
            let code = self.codes.define(details.code);
            self.pending_bytes += details.packed.len() + code.as_ref().map_or(0, Message::encoded_len);
            definer.pending.codes.extend(code);
            definer.pending.argument_details.push(ArgumentDetails { arguments: self.last_id, ..details });
        }
        self.last_id
    }

    pub fn describe(&self, payload: &[u8]) -> Described {
        RawLaunch::parse(payload).map_or_else(Described::default, |launch| Described {
            arguments: Arguments {
                id: 0,
                kernel: launch.name,
                grid: launch.header.grid.into(),
                block: launch.header.block.into(),
                parameters: launch.values().map(|(slot, value)| self.parameter(slot, value)).collect(),
                layout_unknown: launch.layout.is_none(),
            },
            details: self.details(&launch),
        })
    }

    fn parameter(&self, slot: ParameterSlot, value: &[u8]) -> Parameter {
        let size = slot.size as u32;
        if slot.size <= SMALL_PARAMETER_BYTES {
            return Parameter { size, value: value.into(), ..Parameter::default() };
        }
        let (pointer_offsets, pointers) = self.ranges.pointers(slot, value).unzip();
        Parameter { size, pointer_offsets, pointers, ..Parameter::default() }
    }

    fn details(&self, launch: &RawLaunch) -> ArgumentDetails {
        let code = self.codes.known(launch.header.image, launch.header.kernel).unwrap_or(0);
        let call = RawCall::parse(launch.call);
        let mut details = ArgumentDetails { code, call, ..ArgumentDetails::default() };
        if self.codes.has_instructions(code) {
            let whole = ParameterSlot { offset: 0, size: launch.packed.len() };
            details.pointer_offsets.extend(self.ranges.pointers(whole, launch.packed).map(|(offset, _)| offset));
            if launch.values().any(|(slot, _)| slot.size > SMALL_PARAMETER_BYTES) {
                details.packed = launch.packed.into();
            }
        }
        details
    }
}
