//! Tells a code object from an earlier one at the same address, before 3.12 gave each a serial number.
//!
//! Generated code makes this common: in a loop of `exec(compile(...))` every address repeats, that of the file's name
//! included. So the type's destructor is wrapped, to count the deaths at each address.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::layout::TYPE_DEALLOC;

type Destructor = unsafe extern "C-unwind" fn(code: usize);

/// Addresses share counters. That costs a needless new fingerprint now and then, and never a stale one.
static DEATHS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];
static DESTRUCTOR: OnceLock<Destructor> = OnceLock::new();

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
    let slot = code_type + TYPE_DEALLOC;
    // SAFETY: the slot holds a destructor and is writable. The interpreter sees the old one or ours, and both work.
    unsafe {
        if DESTRUCTOR.set(*(slot as *const Destructor)).is_ok() {
            AtomicUsize::from_ptr(slot as *mut usize).store(count_and_destroy as *const () as usize, Release);
        }
    }
}

/// May unwind: a weak reference's callback can run here, and shutdown ends a daemon thread with `pthread_exit`.
unsafe extern "C-unwind" fn count_and_destroy(code: usize) {
    counter(code).fetch_add(1, Relaxed);
    if let Some(destroy) = DESTRUCTOR.get() {
        // SAFETY: the call that the interpreter meant to make.
        unsafe { destroy(code) }
    }
}
