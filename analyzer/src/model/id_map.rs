//! A map by id. The recorder counts ids up from 1, so they can index a list; but a trace may hold any.

use rustc_hash::FxHashMap;

/// The list may have this many gaps, and one more for each entry.
const FREE_GAPS: usize = 64;

pub struct IdMap<T> {
    listed: Vec<Option<T>>,
    filled: usize,
    /// Those that came too far beyond the list. An entry in the list is newer than one here.
    scattered: FxHashMap<u32, T>,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self { listed: Vec::new(), filled: 0, scattered: FxHashMap::default() }
    }
}

impl<T> IdMap<T> {
    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.listed.get(id as usize).and_then(Option::as_ref).or_else(|| self.scattered.get(&id))
    }

    pub fn insert(&mut self, id: u32, value: T) {
        let position = id as usize;
        if position > 2 * self.filled + FREE_GAPS {
            self.scattered.insert(id, value);
            return;
        }
        if self.listed.len() <= position {
            self.listed.resize_with(position + 1, || None);
        }
        self.filled += usize::from(self.listed[position].replace(value).is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_id_takes_no_room_and_can_be_replaced_once_the_list_reaches_it() {
        let mut map = IdMap::default();
        map.insert(u32::MAX, "farthest");
        map.insert(500, "old");
        assert!(map.listed.is_empty());
        (1..1000).filter(|&id| id != 500).for_each(|id| map.insert(id, "near"));
        assert_eq!(map.get(500), Some(&"old"));
        map.insert(500, "new");
        assert_eq!([0, 500, 1000, u32::MAX].map(|id| map.get(id)), [None, Some(&"new"), None, Some(&"farthest")]);
    }
}
