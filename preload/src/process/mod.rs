//! What this process starts, how its children end, and how it leaves without its exit handlers.
//!
//! These hooks run in every process of a job, in signal handlers and in vfork children too. So none calls `malloc`, and
//! none leaves a mark unless something crashes or the run already has a trace. Only noting where a child was started
//! takes a lock, the loader's, which is recursive.

mod children;
mod exec;
mod spawn;
mod wait;

use crate::sys::without_cancellation;

pub fn before_fork() {
    without_cancellation(children::before_fork);
}

pub fn in_fork_child() {
    without_cancellation(children::in_fork_child);
}

/// AddressSanitizer refuses to start behind any preload unless told otherwise. It need not: we leave `malloc` alone.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
