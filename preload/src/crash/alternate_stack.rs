//! Gives every thread an alternate signal stack, without which no handler can run after a stack overflow.
//!
//! The program does not see it, and its own alternate stack takes its place.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libc::{SS_DISABLE, c_int, stack_t};

use crate::interpose::next::{self, ThreadMain};
use crate::sys;

/// Large, because a program's `SA_ONSTACK` handlers would have had the thread's whole stack. Untouched, it costs nothing.
const STACK_BYTES: usize = 1 << 20;
const GUARD_BYTES: usize = 64 << 10;
const NO_STACK: stack_t = stack_t { ss_sp: null_mut(), ss_flags: SS_DISABLE, ss_size: 0 };

/// Holds each thread's stack. Unlike a Rust thread-local, a key can be read in a signal handler.
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

fn own_stack() -> Option<*mut c_void> {
    // SAFETY: the key was created.
    KEY.get()?.map(|key| unsafe { libc::pthread_getspecific(key) }).filter(|stack| !stack.is_null())
}

fn current() -> stack_t {
    let mut stack = NO_STACK;
    // SAFETY: a query into a local.
    unsafe { next::sigaltstack()(null(), &mut stack) };
    stack
}

/// # Safety
/// The memory stays valid, and otherwise unused, for as long as it is this thread's alternate stack.
pub(super) unsafe fn install(start: *mut c_void, bytes: usize) {
    // SAFETY: the caller's contract.
    unsafe { next::sigaltstack()(&stack_t { ss_sp: start, ss_flags: 0, ss_size: bytes }, null_mut()) };
}

fn fill_vacancy() {
    if let Some(stack) = own_stack().filter(|_| current().ss_flags & SS_DISABLE != 0) {
        // SAFETY: only `release` unmaps it.
        unsafe { install(stack, STACK_BYTES) };
    }
}

pub(super) fn equip_this_thread() {
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `release` takes what is stored below.
        (unsafe { libc::pthread_key_create(&mut key, Some(release)) } == 0).then_some(key)
    });
    let Some(key) = *key else { return };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // SAFETY: a fresh mapping, which only this thread knows.
    unsafe {
        let mapping =
            libc::mmap(null_mut(), GUARD_BYTES + STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        if mapping == libc::MAP_FAILED {
            return;
        }
        libc::mprotect(mapping, GUARD_BYTES, libc::PROT_NONE);
        libc::pthread_setspecific(key, mapping.add(GUARD_BYTES));
    }
    fill_vacancy();
}

unsafe extern "C" fn release(stack: *mut c_void) {
    // SAFETY: the mapping is this exiting thread's, and the kernel no longer uses it.
    unsafe {
        if current().ss_sp != stack || next::sigaltstack()(&NO_STACK, null_mut()) == 0 {
            libc::munmap(stack.sub(GUARD_BYTES), GUARD_BYTES + STACK_BYTES);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(stack: *const stack_t, previous: *mut stack_t) -> c_int {
    // SAFETY: the caller's arguments.
    let result = unsafe { next::sigaltstack()(stack, previous) };
    if result == 0 {
        // SAFETY: the call has just filled it.
        if let Some(previous) = unsafe { previous.as_mut() }.filter(|previous| Some(previous.ss_sp) == own_stack()) {
            *previous = NO_STACK;
        }
        fill_vacancy();
    }
    result
}

#[derive(Clone, Copy)]
struct Start {
    main: ThreadMain,
    argument: *mut c_void,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    main: ThreadMain,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments. `start` belongs to the new thread if there is one. Unlike `Box`, `alloc` may fail.
    unsafe {
        let start = alloc(Layout::new::<Start>());
        if start.is_null() {
            return next::pthread_create()(thread, attributes, main, argument);
        }
        start.cast::<Start>().write(Start { main, argument });
        let result = next::pthread_create()(thread, attributes, run_thread, start.cast());
        if result != 0 {
            dealloc(start, Layout::new::<Start>());
        }
        result
    }
}

/// `pthread_exit` and cancellation unwind through this frame, so it holds nothing to drop.
unsafe extern "C-unwind" fn run_thread(start: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` made it for this thread.
    unsafe {
        let Start { main, argument } = start.cast::<Start>().read();
        sys::without_cancellation(|| {
            dealloc(start.cast(), Layout::new::<Start>());
            equip_this_thread();
        });
        main(argument)
    }
}
