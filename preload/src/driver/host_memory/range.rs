//! One range of pageable memory, and what has become of it.

use std::hash::BuildHasher;

use graphwatch_protos::trace::HostMemoryChange;
use graphwatch_protos::trace::host_memory_change::Change;
use rustc_hash::FxBuildHasher;

use crate::record::native_stack;
use crate::sys::memory;

const MAX_COMPARED_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Contents {
    hash: u64,
    is_zero: bool,
}

pub struct Range {
    address: usize,
    /// Its length, up to [`MAX_COMPARED_BYTES`].
    pub bytes: usize,
    pub is_source: bool,
    contents: Contents,
    /// For a local variable: where its function's return address lies, and that address.
    return_slot: Option<(usize, usize)>,
}

impl Range {
    /// `None` when the memory cannot be read. Called on the thread that made the copy node, while that call lasts.
    pub fn new(address: usize, bytes: usize, is_source: bool) -> Option<Self> {
        let bytes = bytes.min(MAX_COMPARED_BYTES);
        let contents = contents(address, bytes)?;
        Some(Self { address, bytes, is_source, contents, return_slot: native_stack::return_slot_above(address) })
    }

    /// What has certainly happened since the last check.
    pub fn check(&mut self) -> Option<HostMemoryChange> {
        let address = self.address as u64;
        let report = |change: Change, was_zero| Some(HostMemoryChange { address, change: change.into(), was_zero });
        if self.frame_has_returned() {
            return report(Change::FrameReturned, false);
        }
        match self.is_source.then(|| contents(self.address, self.bytes)).flatten() {
            Some(now) if now == self.contents => None,
            Some(now) => report(Change::Rewritten, std::mem::replace(&mut self.contents, now).is_zero),
            None if memory::is_unmapped(self.address, self.bytes) => report(Change::Freed, false),
            None => None,
        }
    }

    /// A return address does not change while its function runs, and the caller's next call overwrites it.
    fn frame_has_returned(&self) -> bool {
        let Some((place, return_address)) = self.return_slot else { return false };
        let mut word = [0; size_of::<usize>()];
        memory::read(place, &mut word).is_ok() && usize::from_ne_bytes(word) != return_address
    }
}

fn contents(address: usize, bytes: usize) -> Option<Contents> {
    let mut buffer = vec![0; bytes];
    memory::read(address, &mut buffer).ok()?;
    Some(Contents { hash: FxBuildHasher.hash_one(&buffer), is_zero: buffer.iter().all(|&byte| byte == 0) })
}
