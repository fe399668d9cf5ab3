//! A set of addresses that can be asked without a lock, and errs only by saying yes.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const BITS: u32 = 12;

pub struct Filter([AtomicU32; 1 << BITS]);

impl Filter {
    pub const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; 1 << BITS])
    }

    #[inline]
    fn counter(&self, address: usize) -> &AtomicU32 {
        &self.0[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BITS)]
    }

    #[inline]
    pub fn may_hold(&self, address: usize) -> bool {
        self.counter(address).load(Relaxed) != 0
    }

    pub fn add(&self, address: usize) {
        self.counter(address).fetch_add(1, Relaxed);
    }

    /// Once for each `add`.
    pub fn remove(&self, address: usize) {
        self.counter(address).fetch_sub(1, Relaxed);
    }
}
