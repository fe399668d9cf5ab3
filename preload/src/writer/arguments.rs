//! Turns a launch's raw bytes into an `Arguments` definition, once an epoch for each distinct set.

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Arguments, Parameter, SMALL_PARAMETER_BYTES};
use rustc_hash::FxHashMap;

use super::definitions::Definer;
use crate::record::intern::{self, ParameterSlot};

/// The start of a launch's payload. The packed arguments follow, unless they could not be read.
pub struct LaunchHeader {
    /// An id in [`intern::KERNELS`].
    pub kernel: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

impl LaunchHeader {
    pub const BYTES: usize = 28;

    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let ([gx, gy, gz], [bx, by, bz]) = (self.grid, self.block);
        let words = [self.kernel, gx, gy, gz, bx, by, bz].map(u32::to_ne_bytes);
        std::array::from_fn(|index| words.as_flattened()[index])
    }

    fn parse(bytes: &[u8; Self::BYTES]) -> Self {
        let [kernel, gx, gy, gz, bx, by, bz] =
            std::array::from_fn(|index| u32::from_ne_bytes(bytes.as_chunks().0[index]));
        Self { kernel, grid: [gx, gy, gz], block: [bx, by, bz] }
    }
}

struct RawLaunch<'a> {
    header: LaunchHeader,
    name: u32,
    layout: Option<&'static [ParameterSlot]>,
    packed: &'a [u8],
}

impl<'a> RawLaunch<'a> {
    fn parse(payload: &'a [u8]) -> Option<Self> {
        let (header, packed) = payload.split_first_chunk()?;
        let header = LaunchHeader::parse(header);
        let kernel = intern::KERNELS.get(header.kernel);
        let fits = |slots: &&[ParameterSlot]| slots.iter().all(|slot| slot.offset + slot.size <= packed.len());
        let layout = kernel.and_then(|kernel| kernel.parameters.as_deref()).filter(fits);
        Some(Self { header, name: kernel.map_or(0, |kernel| kernel.name), layout, packed })
    }

    /// With no layout, whatever was packed stands as one parameter.
    fn values(&self) -> impl Iterator<Item = (ParameterSlot, &'a [u8])> {
        let whole = Some(ParameterSlot { offset: 0, size: self.packed.len() });
        let whole = whole.filter(|slot| self.layout.is_none() && slot.size != 0);
        let slots = self.layout.unwrap_or_default().iter().copied().chain(whole);
        slots.map(|slot| (slot, &self.packed[slot.offset..][..slot.size]))
    }
}

/// Every address range that the driver has handed out, sorted and merged.
#[derive(Default)]
struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    fn add(&mut self, start: u64, bytes: u64) {
        let end = start.saturating_add(bytes);
        let touching = self.0.partition_point(|range| range.1 < start)..self.0.partition_point(|range| range.0 <= end);
        let merged =
            self.0[touching.clone()].iter().fold((start, end), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        self.0.splice(touching, [merged]);
    }

    fn contains(&self, address: u64) -> bool {
        self.0.first().is_some_and(|lowest| address >= lowest.0)
            && self.0.get(self.0.partition_point(|range| range.1 <= address)).is_some_and(|range| range.0 <= address)
    }

    /// The aligned words of a parameter that point into the ranges, with their offsets in it.
    fn pointers<'a>(&'a self, slot: ParameterSlot, value: &'a [u8]) -> impl Iterator<Item = (u32, u64)> + 'a {
        let first = slot.offset.next_multiple_of(8) - slot.offset;
        let words = value[first..].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        (first as u32..).step_by(8).zip(words).filter(|(_, word)| self.contains(*word))
    }
}

#[derive(Default)]
pub struct ArgumentTable {
    ranges: Ranges,
    /// By the bytes that end up in the definition, so that the noise in large parameters makes no new entry.
    ids: FxHashMap<Box<[u8]>, u32>,
    key: Vec<u8>,
    last_id: u32,
    held_bytes: usize,
}

impl ArgumentTable {
    pub fn start_epoch(&mut self) {
        self.ids.clear();
        (self.last_id, self.held_bytes) = (0, 0);
    }

    /// Roughly the memory that this epoch's entries take.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn observe(&mut self, kind: &Kind) {
        match kind {
            Kind::Alloc(alloc) if alloc.address != 0 => self.ranges.add(alloc.address, alloc.bytes),
            Kind::Map(map) => self.ranges.add(map.address, map.bytes),
            Kind::BlockAlloc(block) if !self.ranges.contains(block.address) => {
                self.ranges.add(block.address, block.bytes);
            }
            _ => {}
        }
    }

    pub fn intern(&mut self, payload: &[u8], definer: &mut Definer) -> u32 {
        let Some(launch) = RawLaunch::parse(payload) else { return 0 };
        self.key.clear();
        self.key.extend(&payload[..LaunchHeader::BYTES]);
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
        if let Some(&id) = self.ids.get(self.key.as_slice()) {
            return id;
        }
        let id = self.define(self.describe(payload), definer);
        self.ids.insert(self.key.as_slice().into(), id);
        self.held_bytes += self.key.len().next_power_of_two() + 2 * size_of::<(Box<[u8]>, u32)>();
        id
    }

    /// Gives the arguments a new id in this epoch.
    pub fn define(&mut self, arguments: Arguments, definer: &mut Definer) -> u32 {
        self.last_id += 1;
        definer.text(arguments.kernel);
        definer.pending.arguments.push(Arguments { id: self.last_id, ..arguments });
        self.last_id
    }

    pub fn describe(&self, payload: &[u8]) -> Arguments {
        RawLaunch::parse(payload).map_or_else(Arguments::default, |launch| Arguments {
            id: 0,
            kernel: launch.name,
            grid: launch.header.grid.into(),
            block: launch.header.block.into(),
            parameters: launch.values().map(|(slot, value)| self.parameter(slot, value)).collect(),
            layout_unknown: launch.layout.is_none(),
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_when_they_touch() {
        let mut ranges = Ranges::default();
        for (start, bytes) in [(100, 10), (300, 10), (200, 10), (110, 90), (305, 1)] {
            ranges.add(start, bytes);
        }
        assert_eq!(ranges.0, [(100, 210), (300, 310)]);
        assert_eq!(
            [99, 100, 209, 210, 309, 310].map(|at| ranges.contains(at)),
            [false, true, true, false, true, false]
        );
    }
}
