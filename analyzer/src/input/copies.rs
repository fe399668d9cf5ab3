//! Lets each chunk through once, when a trace is given together with a copy of it or of a part of it.

use graphwatch_protos::frame::{HEADER_BYTES, Header, Origin};
use graphwatch_protos::trace::Chunk;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Copies {
    highest_index: FxHashMap<Origin, u64>,
    /// These stand outside their process's sequence, and are rare.
    asides: FxHashSet<[u8; HEADER_BYTES]>,
}

impl Copies {
    pub fn is_new(&mut self, header: &Header, chunk: &Chunk) -> bool {
        if chunk.aside.is_some() {
            return self.asides.insert(header.to_bytes());
        }
        let is_new = self.highest_index.get(&header.origin).is_none_or(|highest| chunk.index > *highest);
        if is_new {
            self.highest_index.insert(header.origin, chunk.index);
        }
        is_new
    }
}
