//! What one thread knows about the driver's handles, so that it need not ask the driver or take a lock for each call.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct HandleCache<V> {
    /// Most calls use the same handle as the one before.
    latest: Option<(u64, V)>,
    generation: u64,
    known: FxHashMap<u64, V>,
}

impl<V: Copy> HandleCache<V> {
    /// `generation` changes whenever a handle may have got a new meaning, which empties the cache.
    #[inline]
    pub fn get(&mut self, handle: u64, generation: u64) -> Option<V> {
        if self.generation != generation {
            self.known.clear();
            (self.latest, self.generation) = (None, generation);
        }
        if self.latest.is_none_or(|(latest, _)| latest != handle) {
            self.latest = Some((handle, *self.known.get(&handle)?));
        }
        self.latest.map(|(_, value)| value)
    }

    pub fn insert(&mut self, handle: u64, value: V) {
        self.known.insert(handle, value);
    }
}
