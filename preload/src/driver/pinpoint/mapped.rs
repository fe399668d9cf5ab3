//! Host memory that the GPU writes and the watcher reads.
//!
//! The memory is ours and not the driver's, so it can still be read when its context has ended. Each context has its
//! own: memory is unpinned when the context that pinned it ends, and another context's write would then fault.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::driver::abi::CuResult;
use crate::driver::library;
use crate::sys;

const PORTABLE_AND_MAPPED: u32 = 3;
const RELAXED_CAPTURE_MODE: i32 = 2;
const FREE: u32 = u32::MAX;

/// A `T` must take whole pages, since the driver pins them.
pub struct PerContext<T> {
    entries: sys::List<Entry<T>>,
    make: fn() -> Box<T>,
}

struct Entry<T> {
    /// A context's id, or `FREE`.
    owner: AtomicU32,
    memory: Box<T>,
}

impl<T: Sync + 'static> PerContext<T> {
    pub const fn new(make: fn() -> Box<T>) -> Self {
        Self { entries: sys::List::new(), make }
    }

    pub fn get(&self, context: u32) -> Option<&'static T> {
        self.entries.iter().find(|entry| entry.owner.load(SeqCst) == context).map(|entry| &*entry.memory)
    }

    /// For a context that has none yet.
    pub fn claim(&self, context: u32) -> &'static T {
        let free = self.entries.iter().find(|it| it.owner.compare_exchange(FREE, context, SeqCst, SeqCst).is_ok());
        &free.unwrap_or_else(|| self.entries.push(Entry { owner: context.into(), memory: (self.make)() })).memory
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        self.entries.iter().map(|entry| &*entry.memory)
    }

    /// `clear` makes the memory ready for its next owner.
    pub fn release(&self, context: u32, clear: impl Fn(&T)) {
        for entry in self.entries.iter().filter(|entry| entry.owner.load(SeqCst) == context) {
            clear(&entry.memory);
            entry.owner.store(FREE, SeqCst);
        }
    }
}

/// Where the current context sees the memory, which is pinned first if need be.
pub fn address_on_gpu<T>(memory: &'static T) -> Result<u64, CuResult> {
    let (host, mut address) = (std::ptr::from_ref(memory).addr(), 0);
    if library::device_pointer(&mut address, host, 0).is_err() {
        // In any other mode, pinning memory breaks another thread's capture.
        let mut mode = RELAXED_CAPTURE_MODE;
        library::exchange_capture_mode(&mut mode)?;
        _ = library::register_host_memory(host, size_of::<T>(), PORTABLE_AND_MAPPED);
        library::exchange_capture_mode(&mut mode)?;
        library::device_pointer(&mut address, host, 0)?;
    }
    Ok(address)
}
