//! Live allocations that do not overlap, by address.

use std::ops::Range;
use std::rc::Rc;

use super::Buffer;
use super::address_map::AddressMap;

#[derive(Default)]
pub struct Layer {
    by_start: AddressMap<Rc<Buffer>>,
}

impl Layer {
    #[inline]
    pub fn at(&self, address: u64) -> Option<&Rc<Buffer>> {
        self.by_start.at_or_below(address).filter(|buffer| buffer.contains(address))
    }

    pub fn insert(&mut self, buffer: Rc<Buffer>) {
        self.by_start.insert(buffer.address, buffer);
    }

    pub fn remove(&mut self, address: u64) -> Option<Rc<Buffer>> {
        self.by_start.remove(address)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Buffer>> {
        self.by_start.iter().map(|(_, buffer)| buffer)
    }

    pub fn starting_in(&self, range: Range<u64>) -> impl Iterator<Item = &Rc<Buffer>> {
        self.by_start.addresses_in(range).filter_map(|address| self.by_start.get(address))
    }

    pub fn starts_in(&self, outer: &Buffer) -> Vec<u64> {
        self.by_start.addresses_in(outer.address..outer.end()).collect()
    }
}
