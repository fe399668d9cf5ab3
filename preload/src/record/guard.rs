//! The boundary between the program and the recorder: no re-entry, no panic and no change to `errno` crosses it.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

use super::{PerProcess, Thread};

static PANICKED: AtomicBool = AtomicBool::new(false);
static THREAD_EXIT: PerProcess<Option<libc::pthread_key_t>> = PerProcess::new();

/// It has no destructor, so it stays usable while the thread's other locals are torn down.
struct Local {
    inside: Cell<bool>,
    thread: Cell<*mut Thread>,
}

thread_local! {
    static LOCAL: Local = const { Local { inside: Cell::new(false), thread: Cell::new(ptr::null_mut()) } };
}

/// Runs `body` with the right to record. `None` when recording is off, or this thread is already inside, so hooks
/// that the recorder's own calls reach pass straight through.
#[inline]
pub fn enter<R>(body: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    // SAFETY: the locals last as long as the thread. Running `body` inside `with` would keep it from being inlined.
    let local = unsafe { &*LOCAL.with(ptr::from_ref) };
    if local.inside.replace(true) {
        return None;
    }
    // A signal handler that reaches a hook must see the flag before any other change.
    compiler_fence(Ordering::SeqCst);
    let result = contain(|| {
        if local.thread.get().is_null() {
            local.thread.set(new_thread());
        }
        // SAFETY: the state is this thread's own, and `inside` keeps the borrow unique.
        body(unsafe { &mut *local.thread.get() })
    });
    compiler_fence(Ordering::SeqCst);
    local.inside.set(false);
    result
}

/// As [`enter`], but on fresh state, so that it works when the signal interrupted the recorder itself.
pub fn enter_from_signal<R>(body: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    let was_inside = LOCAL.with(|local| local.inside.replace(true));
    let result = contain(|| body(&mut Box::new(Thread::new())));
    LOCAL.with(|local| local.inside.set(was_inside));
    result
}

pub fn is_inside() -> bool {
    LOCAL.with(|local| local.inside.get())
}

/// Runs `body` unless recording is off. It keeps `errno`, and a panic turns recording off and nothing else.
#[inline]
pub fn contain<R>(body: impl FnOnce() -> R) -> Option<R> {
    if has_panicked() { None } else { shield(body) }
}

/// As [`contain`], for what must go on when recording is off.
#[inline]
pub fn shield<R>(body: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: `errno` is valid for the life of the thread.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = catch_unwind(AssertUnwindSafe(body)).map_err(|_| PANICKED.store(true, Ordering::Relaxed));
    // SAFETY: as above.
    unsafe { *errno = saved };
    result.ok()
}

pub fn has_panicked() -> bool {
    PANICKED.load(Ordering::Relaxed)
}

#[cold]
fn new_thread() -> *mut Thread {
    let thread = Box::into_raw(Box::new(Thread::new()));
    let key = THREAD_EXIT.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        (unsafe { libc::pthread_key_create(&mut key, Some(thread_exiting)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key exists. Its value only has to be non-null for the destructor to run.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
    thread
}

/// A later destructor that records makes new state, and the C library then calls this again.
extern "C" fn thread_exiting(_: *mut c_void) {
    let thread = LOCAL.with(|local| local.thread.replace(ptr::null_mut()));
    if !thread.is_null() {
        // SAFETY: `new_thread` boxed it, and nothing points to it any more.
        drop(unsafe { Box::from_raw(thread) });
    }
}

pub fn forget_thread() {
    LOCAL.with(|local| local.thread.set(ptr::null_mut()));
}
