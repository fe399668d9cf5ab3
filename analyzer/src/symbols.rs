//! Turns addresses in native libraries into functions, files and lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";

/// What is known of one function that is active at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// From the symbol table, which is quick.
    Functions,
    /// From debug info too, where there is any.
    Lines,
}

/// A C++ or Rust name as its author wrote it. Any other name comes back unchanged.
pub fn demangle(name: &str) -> String {
    addr2line::demangle_auto(name.into(), None).into_owned()
}

/// The places at each offset, innermost inlined function first.
///
/// Empty unless the file at `path` is the very build that was recorded: another build would name the wrong lines.
pub fn look_up(path: &Path, build_id: &[u8], offsets: &[u64], detail: Detail) -> BTreeMap<u64, Vec<Place>> {
    let mut places = BTreeMap::new();
    for file in separate_debug_file(build_id).into_iter().chain([path.to_owned()]) {
        let missing: Vec<_> = offsets.iter().copied().filter(|offset| !places.contains_key(offset)).collect();
        places.extend(look_up_in(&file, build_id, &missing, detail).unwrap_or_default());
    }
    places
}

fn separate_debug_file(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!("{DEBUG_FILES}/{first:02x}/{}.debug", hex(rest)).into())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn look_up_in(path: &Path, build_id: &[u8], offsets: &[u64], detail: Detail) -> Option<Vec<(u64, Vec<Place>)>> {
    // A trace can name anything, and opening a pipe would block.
    if offsets.is_empty() || !path.is_file() {
        return None;
    }
    let cache = ReadCache::new(File::open(path).ok()?);
    let binary = object::File::parse(&cache).ok()?;
    if binary.build_id().ok()?.unwrap_or_default() != build_id {
        return None;
    }
    let mut functions: Vec<_> = binary.symbols().chain(binary.dynamic_symbols()).collect();
    functions.retain(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    functions.sort_by_key(ObjectSymbol::address);
    // In a stripped library the nearest symbol is usually another function, so its size must cover the offset.
    let symbol_at = |offset: u64| {
        let symbol = functions[..functions.partition_point(|symbol| symbol.address() <= offset)].last()?;
        (offset - symbol.address() < symbol.size()).then(|| symbol.name().ok().map(demangle))?
    };
    let has_lines = detail == Detail::Lines && binary.has_debug_symbols();
    let debug_info = has_lines.then(|| addr2line::Loader::new(path).ok()).flatten();

    let places_at = |offset: u64| {
        let mut places = debug_info.as_ref().and_then(|loader| inlined_at(loader, offset)).unwrap_or_default();
        match places.last_mut() {
            Some(outermost) => outermost.function = outermost.function.take().or_else(|| symbol_at(offset)),
            None => places.push(Place { function: Some(symbol_at(offset)?), ..Place::default() }),
        }
        Some((offset, places))
    };
    Some(offsets.iter().copied().filter_map(places_at).collect())
}

fn inlined_at(debug_info: &addr2line::Loader, offset: u64) -> Option<Vec<Place>> {
    // addr2line looks at the range from the offset to one past it.
    offset.checked_add(1)?;
    let mut frames = debug_info.find_frames(offset).ok()?;
    let mut places = Vec::new();
    while let Some(frame) = frames.next().ok()? {
        places.push(Place {
            function: frame.function.and_then(|name| name.demangle().ok().map(String::from)),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
        });
    }
    Some(places)
}
