//! Runs the steps of a crash report so that none can change how the process dies.
//!
//! Each runs on a stack of ours, since the handler's may be a few kilobytes, and is abandoned if it faults, panics or
//! takes too long. Only the one thread that reports the crash comes here.
//!
//! Abandoning a step jumps over Rust frames without running their destructors, and later steps use values that it was
//! changing. Rust does not define that. It is accepted because the process is dying, and a later step that trips over
//! such a value is abandoned in turn.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::c_int;

use super::{FAULT_SIGNALS, alternate_stack};
use crate::sys;
use crate::sys::machine::{return_from, run_on_stack};

const STEP_SECONDS: libc::time_t = 3;
const STACK_BYTES: usize = 512 << 10;

#[repr(align(16))]
struct Stack(UnsafeCell<[u8; STACK_BYTES]>);

// SAFETY: only the reporting thread uses the stacks.
unsafe impl Sync for Stack {}

static REPORT_STACK: Stack = Stack(UnsafeCell::new([0; _]));
static STEP_STACK: Stack = Stack(UnsafeCell::new([0; _]));
static NESTED_SIGNAL_STACK: Stack = Stack(UnsafeCell::new([0; _]));
/// The frame of the `run_on_stack` that runs the current step, or 0.
static STEP_FRAME: AtomicUsize = AtomicUsize::new(0);

/// Leaves the signal handler's stack for the whole of `report`, which then calls [`step`].
pub(super) fn run(mut report: impl FnMut()) {
    run_on(&REPORT_STACK, &AtomicUsize::new(0), &mut || {
        // The kernel now takes the old alternate stack to be free, and would put a second signal on top of the first.
        // Returning from the handler restores it.
        // SAFETY: a static that nothing else uses.
        unsafe { alternate_stack::install(NESTED_SIGNAL_STACK.0.get().cast(), STACK_BYTES) };
        report();
    });
}

/// What `work` had stored before it was abandoned stays stored.
pub(super) fn step(mut work: impl FnMut()) {
    let deadline = Deadline::start();
    run_on(&STEP_STACK, &STEP_FRAME, &mut || {
        mask_faults(libc::SIG_UNBLOCK);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut work));
        mask_faults(libc::SIG_BLOCK);
    });
    STEP_FRAME.store(0, SeqCst);
    drop(deadline);
}

/// Called by the signal handler on the reporting thread. Returns only if no step is running.
pub(super) fn abandon_step() {
    match STEP_FRAME.swap(0, SeqCst) {
        0 => {}
        // SAFETY: that `run_on_stack` is still running on this thread. See the module's comment for the rest.
        frame => unsafe { return_from(frame) },
    }
}

fn mask_faults(how: c_int) {
    // SAFETY: a local set, for which all zeros is empty.
    unsafe {
        let mut faults = std::mem::zeroed();
        for signal in FAULT_SIGNALS {
            libc::sigaddset(&mut faults, signal);
        }
        libc::pthread_sigmask(how, &faults, null_mut());
    }
}

/// A kernel timer that faults this thread. libc's wrappers for these may allocate.
struct Deadline(c_int);

impl Deadline {
    fn start() -> Option<Self> {
        // SAFETY: plain structures, for which all zeros is valid, passed by pointer.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = sys::thread_id() as _;
            event.sigev_signo = libc::SIGBUS;
            let mut timer: c_int = 0;
            if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) != 0 {
                return None;
            }
            let mut after: libc::itimerspec = std::mem::zeroed();
            after.it_value.tv_sec = STEP_SECONDS;
            libc::syscall(libc::SYS_timer_settime, timer, 0, &after, null_mut::<c_void>());
            Some(Self(timer))
        }
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        // SAFETY: our timer.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

fn run_on(stack: &'static Stack, frame: &AtomicUsize, work: &mut dyn FnMut()) {
    // SAFETY: the stack is aligned, and only the one reporting thread uses it.
    unsafe { run_on_stack(stack.0.get().addr() + STACK_BYTES, frame.as_ptr(), work) }
}
