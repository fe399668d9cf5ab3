//! A lock-free table that gives each distinct value a small id.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxBuildHasher;

use crate::sys::{List, PerProcess};

const BUCKETS: usize = 1 << 14;
const PAGE_IDS: usize = 1 << 10;
const PAGES: usize = 1 << 9;

type Page<T> = [PerProcess<&'static T>; PAGE_IDS];

/// Ids start at 1. Two threads that race to add one value may get different ids for it, and both stay valid.
pub struct Interner<T: 'static> {
    buckets: [List<(T, u32)>; BUCKETS],
    pages: [PerProcess<Page<T>>; PAGES],
    last_id: AtomicU32,
}

impl<T: Hash + Eq + Sync> Interner<T> {
    pub const fn new() -> Self {
        Self {
            buckets: [const { List::new() }; _],
            pages: [const { PerProcess::new() }; _],
            last_id: AtomicU32::new(0),
        }
    }

    /// The value's id, or 0 when the table is full: a program that makes new code for ever must not make us grow.
    pub fn intern<Q>(&self, value: &Q) -> u32
    where
        Q: Hash + Eq + ToOwned<Owned = T> + ?Sized,
        T: Borrow<Q>,
    {
        let bucket = &self.buckets[FxBuildHasher.hash_one(value) as usize % BUCKETS];
        if let Some((_, id)) = bucket.iter().find(|(known, _)| known.borrow() == value) {
            return *id;
        }
        let next = |last: u32| Some(last + 1).filter(|&id| (id as usize) < PAGES * PAGE_IDS);
        let Ok(last) = self.last_id.try_update(Ordering::Relaxed, Ordering::Relaxed, next) else { return 0 };
        let id = last + 1;
        let page = self.pages[id as usize / PAGE_IDS].get_or_init(|| [const { PerProcess::new() }; _]);
        // The id must resolve before another thread can find it in the bucket.
        bucket.push_prepared((value.to_owned(), id), |(stored, _)| {
            page[id as usize % PAGE_IDS].get_or_init(|| stored);
        });
        id
    }

    /// How much of the table is used, in eighths.
    pub fn eighths_used(&self) -> usize {
        (self.last_id.load(Ordering::Relaxed) as usize + 1) * 8 / (PAGES * PAGE_IDS)
    }

    pub fn get(&self, id: u32) -> Option<&'static T> {
        self.pages.get(id as usize / PAGE_IDS)?.get()?[id as usize % PAGE_IDS].get().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_resolve_to_their_values_whichever_thread_made_them() {
        static TABLE: Interner<String> = Interner::new();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for text in (0..3000).map(|number| number.to_string()) {
                        assert_eq!(TABLE.get(TABLE.intern(text.as_str())), Some(&text));
                    }
                });
            }
        });
        assert_eq!(TABLE.intern("7"), TABLE.intern("7"));
        assert_eq!(TABLE.get(0), None);
    }

    #[test]
    fn a_full_table_answers_none_for_new_values_only() {
        static TABLE: Interner<usize> = Interner::new();
        let first_refused = (1..).find(|value| TABLE.intern(value) == 0);
        assert_eq!((first_refused, TABLE.intern(&1)), (Some(PAGES * PAGE_IDS), 1));
    }
}
