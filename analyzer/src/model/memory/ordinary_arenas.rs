//! Remembers which addresses lie in an arena outside any private pool, as those of most blocks and stale pointers do.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Caching allocators take memory from the driver in multiples of 2 MiB.
const PAGE_BITS: u32 = 21;
const MOST_PAGES: usize = 1 << 16;

/// A cache: an address that it does not know may lie anywhere.
#[derive(Default)]
pub struct OrdinaryArenas {
    by_page: FxHashMap<u64, Range<u64>>,
}

impl OrdinaryArenas {
    #[inline]
    pub fn contain(&self, address: u64) -> bool {
        self.by_page.get(&(address >> PAGE_BITS)).is_some_and(|arena| arena.contains(&address))
    }

    pub fn remember(&mut self, address: u64, arena: Range<u64>) {
        if self.by_page.len() == MOST_PAGES {
            self.forget();
        }
        self.by_page.insert(address >> PAGE_BITS, arena);
    }

    pub fn forget(&mut self) {
        // Clearing would take time in proportion to the largest size that it has had.
        *self = Self::default();
    }
}
