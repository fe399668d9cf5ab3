//! A set of addresses that can be asked without a lock, and errs only by saying yes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

const SLOTS: usize = 1 << 13;

/// Only one thread at a time may change it.
pub struct Filter {
    /// A bit for each count that is not 0. Every tensor asks, and these few lines stay in the processor's cache.
    occupied: [AtomicU64; SLOTS / 64],
    counts: [AtomicU32; SLOTS],
}

#[inline]
fn slot_of(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2())
}

impl Filter {
    pub const fn new() -> Self {
        Self { occupied: [const { AtomicU64::new(0) }; _], counts: [const { AtomicU32::new(0) }; _] }
    }

    #[inline]
    pub fn may_hold(&self, address: usize) -> bool {
        let slot = slot_of(address);
        self.occupied[slot / 64].load(Relaxed) >> (slot % 64) & 1 != 0
    }

    pub fn add(&self, address: usize) {
        self.change(slot_of(address), 1);
    }

    /// Once for each `add`.
    pub fn remove(&self, address: usize) {
        self.change(slot_of(address), -1);
    }

    fn change(&self, slot: usize, by: i32) {
        let (count, word) = (self.counts[slot].load(Relaxed).wrapping_add_signed(by), &self.occupied[slot / 64]);
        self.counts[slot].store(count, Relaxed);
        word.store(word.load(Relaxed) & !(1 << (slot % 64)) | u64::from(count != 0) << (slot % 64), Relaxed);
    }
}
