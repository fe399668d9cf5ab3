//! Runs work on a stack of its own, since the program's may be a few kilobytes.

use std::ptr::null_mut;

use super::machine::run_on_stack;
use super::wait::with_signals_blocked;
use super::without_cancellation;

const STACK_BYTES: usize = 256 << 10;

/// As [`without_cancellation`]. Signals wait meanwhile, so that no handler of the program's finds itself on a stack
/// that it does not know. With no memory for the stack, `work` is not done.
pub fn on_spare_stack(work: impl FnOnce()) {
    let mut work = Some(work);
    without_cancellation(|| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: a fresh mapping, which is page-aligned, is used only here, and is unmapped once `work` has returned.
        unsafe {
            let stack = libc::mmap(null_mut(), STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            if stack != libc::MAP_FAILED {
                let mut run = || _ = work.take().map(super::catch_panic);
                with_signals_blocked(|| run_on_stack(stack.addr() + STACK_BYTES, &mut 0, &mut run));
                libc::munmap(stack, STACK_BYTES);
            }
        }
    });
}
