//! Live allocations that do not overlap, by address.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Buffer;

#[derive(Default)]
pub struct Layer {
    by_start: BTreeMap<u64, Rc<Buffer>>,
}

impl Layer {
    pub fn at(&self, address: u64) -> Option<&Rc<Buffer>> {
        self.by_start.range(..=address).next_back().map(|(_, buffer)| buffer).filter(|buffer| buffer.contains(address))
    }

    pub fn insert(&mut self, buffer: Rc<Buffer>) {
        self.by_start.insert(buffer.address, buffer);
    }

    pub fn remove(&mut self, address: u64) -> Option<Rc<Buffer>> {
        self.by_start.remove(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Buffer>> {
        self.by_start.values()
    }

    pub fn starts_in(&self, outer: &Buffer) -> Vec<u64> {
        self.by_start.range(outer.address..outer.end()).map(|(&start, _)| start).collect()
    }
}
