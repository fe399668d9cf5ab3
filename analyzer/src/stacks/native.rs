//! Looks native frames up in their libraries, opening each library once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::source::Sources;
use crate::knowledge::toolchain::is_system_library;
use crate::model::NativeAddress;
use crate::symbols::{self, Detail, Place};

#[derive(Clone, Default)]
pub struct Symbolized {
    /// Innermost inlined function first; empty when the library is not here, or says nothing.
    pub places: Vec<Place>,
    pub built_at: Option<SystemTime>,
}

#[derive(Default)]
pub struct Symbolizer {
    known: FxHashMap<NativeAddress, Symbolized>,
}

impl Symbolizer {
    pub fn look_up<'a>(&mut self, addresses: impl IntoIterator<Item = &'a NativeAddress>, sources: &Sources) {
        let mut wanted: BTreeMap<(&str, &[u8]), BTreeSet<u64>> = BTreeMap::new();
        for address in addresses.into_iter().filter(|address| !self.known.contains_key(address)) {
            wanted.entry((&address.library, &address.build_id)).or_default().insert(address.offset);
        }
        for ((library, build_id), offsets) in wanted {
            let offsets = Vec::from_iter(offsets);
            // Every stack ends in libc, whose debug info takes longer to unpack than most traces take to replay.
            let detail = if is_system_library(library) { Detail::Functions } else { Detail::Lines };
            let found = sources.candidates(library).into_iter().find_map(|path| {
                let places = symbols::look_up(&path, build_id, &offsets, detail);
                (!places.is_empty()).then(|| (places, path.metadata().and_then(|file| file.modified()).ok()))
            });
            let (mut places, built_at) = found.unwrap_or_default();
            for offset in offsets {
                let address = NativeAddress { library: library.to_owned(), build_id: build_id.to_owned(), offset };
                self.known.insert(address, Symbolized { places: places.remove(&offset).unwrap_or_default(), built_at });
            }
        }
    }

    pub fn get(&self, address: &NativeAddress) -> Symbolized {
        self.known.get(address).cloned().unwrap_or_default()
    }
}
