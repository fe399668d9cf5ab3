//! The right to record, which a thread holds at most once: hooks that the recorder's own calls reach pass through.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Thread;
use crate::sys::{PerProcess, if_recording, thread_local};

static THREAD_EXIT: PerProcess<Option<libc::pthread_key_t>> = PerProcess::new();

/// Runs `body` with this thread's recorder. `None` when recording is off, or the thread is already inside.
#[inline]
pub fn with_recorder<R>(body: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    let locals = thread_local::get();
    if locals.inside.replace(true) {
        return None;
    }
    // A signal handler that reaches a hook must see the flag before any other change.
    compiler_fence(Ordering::SeqCst);
    let result = if_recording(|| {
        if locals.recorder.get().is_null() {
            locals.recorder.set(new_thread().cast());
        }
        // SAFETY: the state is this thread's own, and `inside` keeps the borrow unique.
        body(unsafe { &mut *locals.recorder.get().cast() })
    });
    compiler_fence(Ordering::SeqCst);
    locals.inside.set(false);
    result
}

/// As [`with_recorder`], but on fresh state, so that it works when a signal has interrupted the recorder itself.
pub fn with_fresh_recorder<R>(body: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    let inside = &thread_local::get().inside;
    let was_inside = inside.replace(true);
    let result = if_recording(|| body(&mut Box::new(Thread::new())));
    inside.set(was_inside);
    result
}

#[inline]
pub fn is_inside() -> bool {
    thread_local::get().inside.get()
}

/// Whether this thread has recorded anything.
pub fn has_recorded() -> bool {
    !thread_local::get().recorder.get().is_null()
}

/// Called when the library is loaded: `pthread_setspecific` calls `calloc` for all but the first 32 keys.
pub fn thread_exit_key() -> Option<libc::pthread_key_t> {
    *THREAD_EXIT.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        (unsafe { libc::pthread_key_create(&mut key, Some(thread_exiting)) } == 0).then_some(key)
    })
}

#[cold]
fn new_thread() -> *mut Thread {
    let thread = Box::into_raw(Box::new(Thread::new()));
    if let Some(key) = thread_exit_key() {
        // SAFETY: the key exists. Its value only has to be non-null for the destructor to run.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
    thread
}

/// A later destructor that records makes new state, and the C library then calls this again.
extern "C" fn thread_exiting(_: *mut c_void) {
    let thread = thread_local::get().recorder.replace(ptr::null_mut());
    if !thread.is_null() {
        // SAFETY: `new_thread` boxed it, and nothing points to it any more.
        drop(unsafe { Box::from_raw(thread.cast::<Thread>()) });
    }
}

pub fn forget_thread() {
    thread_local::get().recorder.set(ptr::null_mut());
}
