//! Who this process is, what it starts, and how its children end.
//!
//! These hooks run in every process of a job, in signal handlers and in vfork children too. So none calls `malloc` or
//! takes a lock, and none leaves a mark unless something crashes or the run already has a trace.

pub mod aside;
mod children;
mod environment;
mod exec;
pub mod identity;
pub mod invocation;
mod masking;
pub mod next;
mod spawn;
mod wait;
mod words;

use std::ffi::c_int;

pub use environment::{output_template, rank, run};

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Called once, before `main`.
pub fn begin() {
    next::resolve_all();
    identity::begin();
    environment::adopt();
}

/// Called by the thread that first uses the driver, which another library's constructor may do before [`begin`].
pub fn before_recording() {
    identity::begin();
    environment::read_settings();
}

pub fn before_fork() {
    unnoticed(children::before_fork);
}

pub fn begin_after_fork() {
    identity::begin();
    unnoticed(children::in_fork_child);
}

/// Runs `work` so that it changes no `errno`, lets no panic out, and is no cancellation point.
pub fn unnoticed<T>(work: impl FnOnce() -> T) -> Option<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut previous = 0;
    // SAFETY: a valid state and pointer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
    let result = crate::record::shield(work);
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(previous, &mut previous) };
    result
}

/// AddressSanitizer refuses to start behind any preload unless told otherwise. It need not: we leave `malloc` alone.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
