//! What stands behind reserved addresses. Servers unmap and remap memory under live graphs.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::model::Call;

/// One life of a piece of physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Backing {
    created: u64,
    /// Something else may have filled it.
    foreign: bool,
    /// This process created it, as against importing it, so it counts as memory that the process holds.
    owned: bool,
}

/// A range that is mapped, or was.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub address: u64,
    pub bytes: u64,
    pub mapped: Call,
    pub unmapped: Option<Call>,
    /// The unmap that took away what this range held before: it came back with other memory.
    pub emptied: Option<Call>,
    backing: Backing,
}

#[derive(Default)]
pub struct Mappings {
    ranges: BTreeMap<u64, Mapping>,
    backings: FxHashMap<u64, Backing>,
    mapped: MappedBytes,
}

/// Counts each backing once, however often it is mapped.
#[derive(Default)]
struct MappedBytes {
    total: u64,
    /// By `Backing::created`: the mappings in force, and the bytes counted for it.
    backings: FxHashMap<u64, (u64, u64)>,
}

impl MappedBytes {
    fn add(&mut self, mapping: &Mapping) {
        if mapping.backing.owned {
            let (mappings, bytes) = self.backings.entry(mapping.backing.created).or_default();
            self.total = self.total.saturating_add(mapping.bytes.saturating_sub(*bytes));
            (*mappings, *bytes) = (*mappings + 1, mapping.bytes.max(*bytes));
        }
    }

    fn remove(&mut self, mapping: &Mapping) {
        if let Entry::Occupied(mut entry) = self.backings.entry(mapping.backing.created) {
            entry.get_mut().0 -= 1;
            if entry.get().0 == 0 {
                self.total = self.total.saturating_sub(entry.remove().1);
            }
        }
    }
}

impl Mappings {
    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.ranges.range(..=address).next_back()?;
        (address - mapping.address < mapping.bytes).then_some(mapping)
    }

    pub fn mapped_bytes(&self) -> u64 {
        self.mapped.total
    }

    pub fn mapped_bytes_in(&self, start: u64, end: u64) -> u64 {
        let mut bytes = MappedBytes::default();
        self.mapped_in(start..end).for_each(|mapping| bytes.add(mapping));
        bytes.total
    }

    /// The mappings in force that start among `addresses`.
    pub fn mapped_in(&self, addresses: std::ops::Range<u64>) -> impl Iterator<Item = &Mapping> {
        self.ranges.range(addresses).map(|(_, mapping)| mapping).filter(|mapping| mapping.unmapped.is_none())
    }

    pub(crate) fn create_backing(&mut self, handle: u64, imported: bool, call: &Call) {
        self.backings.insert(handle, Backing { created: call.sequence, foreign: imported, owned: !imported });
    }

    pub(crate) fn release_backing(&mut self, handle: u64) {
        self.backings.remove(&handle);
    }

    pub(crate) fn map(&mut self, address: u64, bytes: u64, handle: u64, call: &Call) {
        let unseen = Backing { created: call.sequence, foreign: true, owned: false };
        let backing = self.backings.get(&handle).copied().unwrap_or(unseen);
        // Memory that is mapped a second time may have been filled through its first address.
        self.backings.insert(handle, Backing { foreign: true, ..backing });
        let emptied = self.at(address).and_then(|before| match before.backing.created == backing.created {
            true => before.emptied,
            false => before.unmapped.filter(|_| !backing.foreign),
        });
        self.forget(address, bytes);
        let mapping = Mapping { address, bytes, mapped: *call, unmapped: None, emptied, backing };
        self.mapped.add(&mapping);
        self.ranges.insert(address, mapping);
    }

    pub(crate) fn unmap(&mut self, address: u64, bytes: u64, call: &Call) {
        for (_, mapping) in self.ranges.range_mut(address..address.saturating_add(bytes)) {
            if mapping.unmapped.is_none() {
                mapping.unmapped = Some(*call);
                self.mapped.remove(mapping);
            }
        }
    }

    /// Drops the history of a range. What is left of an unmapped range past its end keeps its own.
    pub(super) fn forget(&mut self, address: u64, bytes: u64) {
        let end = address.saturating_add(bytes);
        if let Some(&last) = self.at(end).filter(|last| last.address < end && last.unmapped.is_some()) {
            self.ranges.insert(end, Mapping { address: end, bytes: last.bytes - (end - last.address), ..last });
        }
        for (_, mapping) in self.ranges.extract_if(address..end, |_, _| true) {
            if mapping.unmapped.is_none() {
                self.mapped.remove(&mapping);
            }
        }
    }
}
