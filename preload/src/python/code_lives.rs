//! Tells a code object from an earlier one at the same address, before 3.12 gave each a serial number.
//!
//! Generated code makes this common: in a loop of `exec(compile(...))` every address repeats, that of the file's name
//! included. So the type's destructor is wrapped, to count the deaths at each address.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::slots::{self, Destroy};

/// Addresses share counters. That costs a needless new fingerprint now and then, and never a stale one.
static DEATHS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];
static DESTRUCTOR: OnceLock<Destroy> = OnceLock::new();

#[inline(always)]
fn counter(code: usize) -> &'static AtomicU32 {
    &DEATHS[(code >> 4) % DEATHS.len()]
}

#[inline(always)]
pub fn deaths_at(code: usize) -> u32 {
    counter(code).load(Relaxed)
}

/// # Safety
/// `code_type` must be `PyCode_Type`.
pub unsafe fn start_counting(code_type: usize) {
    // SAFETY: the type is written in C, and the wrapper calls the destructor that it replaces.
    unsafe { slots::wrap_destroy(code_type, &DESTRUCTOR, count_and_destroy) }
}

unsafe extern "C-unwind" fn count_and_destroy(code: usize) {
    counter(code).fetch_add(1, Relaxed);
    // SAFETY: the call that the interpreter meant to make.
    unsafe { DESTRUCTOR.wait()(code) }
}
