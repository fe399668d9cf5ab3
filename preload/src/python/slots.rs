//! Wraps the C functions that make and destroy a type's instances.
//!
//! Both may unwind: they can run Python code, and shutdown ends a daemon thread with `pthread_exit`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::layout::{TYPE_ALLOC, TYPE_DEALLOC};

pub type Allocate = unsafe extern "C-unwind" fn(class: usize, items: isize) -> usize;
pub type Destroy = unsafe extern "C-unwind" fn(object: usize);

/// # Safety
/// `class` must be a type written in C, and `wrapper` must call what it finds in `original`.
pub unsafe fn wrap_allocate(class: usize, original: &OnceLock<Allocate>, wrapper: Allocate) {
    // SAFETY: passed on to the caller.
    unsafe { wrap(class + TYPE_ALLOC, original, wrapper as usize) }
}

/// # Safety
/// As for `wrap_allocate`.
pub unsafe fn wrap_destroy(class: usize, original: &OnceLock<Destroy>, wrapper: Destroy) {
    // SAFETY: passed on to the caller.
    unsafe { wrap(class + TYPE_DEALLOC, original, wrapper as usize) }
}

unsafe fn wrap<F: Copy>(slot: usize, original: &OnceLock<F>, wrapper: usize) {
    // SAFETY: the slot holds an `F` and is writable. The interpreter sees the old one or ours, and both work.
    unsafe {
        if original.set(*(slot as *const F)).is_ok() {
            AtomicUsize::from_ptr(slot as *mut usize).store(wrapper, Ordering::Release);
        }
    }
}
