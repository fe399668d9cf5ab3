//! An ordered map by address. Most pointers are to the very start of an allocation, so it tries a hash before a search.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// There may be this many vacant slots, and four more for each value.
const FREE_VACANCIES: usize = 4096;

/// Allocators hand out the same addresses again and again. So a removed value leaves its slot, and its address stays in
/// the order until it is in the way of a search.
struct Slot<T> {
    value: Option<T>,
    /// Always true of a slot with a value.
    is_ordered: Cell<bool>,
}

pub struct AddressMap<T> {
    slots: FxHashMap<u64, Slot<T>>,
    order: RefCell<BTreeSet<u64>>,
    values: usize,
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { slots: FxHashMap::default(), order: RefCell::default(), values: 0 }
    }
}

impl<T> AddressMap<T> {
    #[inline]
    pub fn get(&self, address: u64) -> Option<&T> {
        self.slots.get(&address)?.value.as_ref()
    }

    #[inline]
    pub fn at_or_below(&self, address: u64) -> Option<&T> {
        self.get(address).or_else(|| self.search(address))
    }

    #[inline(never)]
    fn search(&self, address: u64) -> Option<&T> {
        loop {
            let nearest = *self.order.borrow().range(..=address).next_back()?;
            if let Some(value) = self.get_or_unorder(nearest) {
                return Some(value);
            }
        }
    }

    /// Takes a vacant address out of the order, so that no later search has to pass it.
    fn get_or_unorder(&self, address: u64) -> Option<&T> {
        let slot = &self.slots[&address];
        if slot.value.is_none() {
            slot.is_ordered.set(false);
            self.order.borrow_mut().remove(&address);
        }
        slot.value.as_ref()
    }

    /// The caller must leave a value there.
    #[inline]
    fn occupy(&mut self, address: u64) -> &mut Option<T> {
        let slot = self.slots.entry(address).or_insert(Slot { value: None, is_ordered: Cell::new(false) });
        if !slot.is_ordered.replace(true) {
            self.order.get_mut().insert(address);
        }
        self.values += usize::from(slot.value.is_none());
        &mut slot.value
    }

    pub fn insert(&mut self, address: u64, value: T) {
        *self.occupy(address) = Some(value);
    }

    pub fn get_or_insert(&mut self, address: u64, value: T) -> &mut T {
        self.occupy(address).get_or_insert(value)
    }

    pub fn remove(&mut self, address: u64) -> Option<T> {
        let value = self.slots.get_mut(&address)?.value.take()?;
        self.values -= 1;
        if self.slots.len() - self.values > FREE_VACANCIES + 4 * self.values {
            self.drop_vacancies();
        }
        Some(value)
    }

    #[cold]
    fn drop_vacancies(&mut self) {
        for (address, slot) in self.slots.extract_if(|_, slot| slot.value.is_none()) {
            if slot.is_ordered.get() {
                self.order.get_mut().remove(&address);
            }
        }
        self.slots.shrink_to(FREE_VACANCIES + 4 * self.values);
    }

    /// In order of address.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let addresses: Vec<_> = self.order.borrow().iter().copied().collect();
        addresses.into_iter().filter_map(|address| Some((address, self.get_or_unorder(address)?)))
    }

    pub fn addresses_in(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let next =
            move |from: u64| self.order.borrow().range(from..).next().copied().filter(|&address| address < range.end);
        std::iter::successors(next(range.start), move |address| next(address + 1))
            .filter(|&address| self.get_or_unorder(address).is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{AddressMap, FREE_VACANCIES};

    /// Few enough to meet again, and at both ends of the address space.
    fn address() -> impl Strategy<Value = u64> {
        (-300..300i64).prop_map(|near_zero| near_zero as u64)
    }

    #[test]
    fn addresses_that_never_return_do_not_pile_up() {
        let mut map = AddressMap::default();
        map.insert(0, "kept");
        for address in 1..10 * FREE_VACANCIES as u64 {
            map.insert(address, "passing");
            map.remove(address);
        }
        assert!(map.slots.len() < 2 * FREE_VACANCIES);
        assert_eq!(map.at_or_below(u64::MAX), Some(&"kept"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn it_agrees_with_a_btree(steps in prop::collection::vec((0..40u8, address(), address()), 0..2000)) {
            let (mut map, mut tree) = (AddressMap::default(), BTreeMap::new());
            for (value, (action, address, probe)) in steps.into_iter().enumerate() {
                match action {
                    0 => for inside in map.addresses_in(address..probe).collect::<Vec<_>>() {
                        prop_assert_eq!(map.remove(inside), tree.remove(&inside));
                    },
                    1..8 => prop_assert_eq!(map.remove(address), tree.remove(&address)),
                    8..16 => prop_assert_eq!(map.get_or_insert(address, value), tree.entry(address).or_insert(value)),
                    _ => {
                        map.insert(address, value);
                        tree.insert(address, value);
                    }
                }
                prop_assert_eq!(map.at_or_below(probe), tree.range(..=probe).next_back().map(|(_, value)| value));
                let range = address.min(probe)..address.max(probe);
                prop_assert!(map.addresses_in(range.clone()).eq(tree.range(range).map(|(&address, _)| address)));
            }
            prop_assert!(map.iter().eq(tree.iter().map(|(&address, value)| (address, value))));
        }
    }
}
