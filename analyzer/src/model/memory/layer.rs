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

    /// The addresses at which `member` is found. Where its free was lost, a later allocation can start inside it.
    pub fn reach_of(&self, member: &Buffer) -> Range<u64> {
        let next = self.by_start.addresses_in(member.address..member.end()).nth(1);
        member.address..next.unwrap_or(member.end())
    }

    pub fn starts_in(&self, outer: &Buffer) -> Vec<u64> {
        self.by_start.addresses_in(outer.address..outer.end()).collect()
    }
}
