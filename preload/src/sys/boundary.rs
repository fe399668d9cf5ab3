//! The boundary between the program and the recorder: no panic and no change to `errno` crosses it.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use super::thread_local;

static PANICKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Runs `body` and restores `errno`. A panic turns recording off and does nothing else.
#[inline]
pub fn catch_panic<R>(body: impl FnOnce() -> R) -> Option<R> {
    let errno = thread_local::get().errno();
    let saved = errno.get();
    let result = catch_unwind(AssertUnwindSafe(body)).map_err(|_| PANICKED.store(true, Ordering::Relaxed));
    errno.set(saved);
    result.ok()
}

/// As [`catch_panic`], unless a panic has turned recording off.
#[inline]
pub fn if_recording<R>(body: impl FnOnce() -> R) -> Option<R> {
    if has_panicked() { None } else { catch_panic(body) }
}

/// As [`catch_panic`], for work that makes calls at which the thread could be cancelled.
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> Option<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut previous = 0;
    // SAFETY: a valid state and pointer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
    let result = catch_panic(work);
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(previous, &mut previous) };
    result
}

#[inline]
pub fn has_panicked() -> bool {
    PANICKED.load(Ordering::Relaxed)
}
