//! One thread's map from a handle or a fingerprint to what it stands for.
//!
//! A program runs for long enough between two events to push a hash table out of the processor's caches. But it repeats
//! its calls in the same order, so each entry names the one that followed it last time, which usually lies beside it.

use rustc_hash::FxHashMap;

use crate::sys::prefetch;

/// A cache starts over at this size.
const MAX_ENTRIES: usize = 1 << 15;

struct Entry<V> {
    key: u64,
    value: V,
    next: u32,
}

#[derive(Default)]
pub struct Cache<V> {
    entries: Vec<Entry<V>>,
    latest: u32,
    generation: u64,
    indexes: FxHashMap<u64, u32>,
}

impl<V: Copy> Cache<V> {
    /// `generation` changes whenever a key may have got a new meaning, which empties the cache.
    #[inline]
    pub fn get(&mut self, key: u64, generation: u64) -> Option<V> {
        if self.generation == generation
            && let Some(latest) = self.entries.get(self.latest as usize)
        {
            if latest.key == key {
                return Some(latest.value);
            }
            if let Some(next) = self.entries.get(latest.next as usize).filter(|next| next.key == key) {
                self.latest = latest.next;
                return Some(next.value);
            }
        }
        self.search(key, generation)
    }

    #[inline(never)]
    fn search(&mut self, key: u64, generation: u64) -> Option<V> {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.clear();
        }
        let index = *self.indexes.get(&key)?;
        self.move_to(index);
        Some(self.entries[index as usize].value)
    }

    /// For large values. By the time that the likely next one is needed, it is near the processor.
    #[inline]
    pub fn prefetch_next(&self) {
        let next = self.entries.get(self.latest as usize).map_or(0, |latest| latest.next as usize);
        let entry = self.entries.as_ptr().wrapping_add(next).addr();
        (0..=size_of::<Entry<V>>().div_ceil(64)).for_each(|line| prefetch::to_read(entry + 64 * line));
    }

    /// For a key that [`Self::get`] has just failed to find.
    pub fn insert(&mut self, key: u64, value: V) {
        if self.entries.len() >= MAX_ENTRIES {
            self.clear();
        }
        let index = self.entries.len() as u32;
        self.entries.push(Entry { key, value, next: index });
        self.indexes.insert(key, index);
        self.move_to(index);
    }

    fn move_to(&mut self, index: u32) {
        self.entries[self.latest as usize].next = index;
        self.latest = index;
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.indexes.clear();
        self.latest = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_values_in_any_order_until_the_generation_changes() {
        let (mut cache, mut misses) = (Cache::default(), 0);
        for key in (0..1000u64).map(|step| step * step % 31) {
            match cache.get(key, 1) {
                Some(value) => assert_eq!(value, key + 100),
                None => {
                    misses += 1;
                    cache.insert(key, key + 100);
                }
            }
        }
        assert_eq!((misses, cache.get(4, 1), cache.get(4, 2)), (16, Some(104), None));
    }
}
