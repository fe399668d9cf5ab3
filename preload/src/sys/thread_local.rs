//! All of the recorder's thread-local state, in initial-exec storage.
//!
//! `thread_local!` in a shared library goes through `__tls_get_addr`, which calls `realloc` after other libraries have
//! been loaded. That deadlocks in a signal handler that interrupted `malloc`. Stable Rust cannot choose the model, so
//! the variable is defined in assembly.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_int;

/// Starts as all zeros. It has no destructor, so it stays usable while the thread's other locals are torn down.
pub struct Locals {
    /// The thread is running the recorder's code.
    pub inside: Cell<bool>,
    pub is_writer: Cell<bool>,
    /// See [`super::descriptors::unshare`].
    pub has_own_descriptors: Cell<bool>,
    /// Owned by `record`.
    pub recorder: Cell<*mut ()>,
    errno: Cell<Option<&'static Cell<c_int>>>,
}

global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".balign {alignment}",
    ".globl graphwatch_locals",
    ".hidden graphwatch_locals",
    ".type graphwatch_locals, %tls_object",
    "graphwatch_locals: .zero {bytes}",
    ".popsection",
    alignment = const align_of::<Locals>(),
    bytes = const size_of::<Locals>(),
);

/// The reference cannot leave its thread, since `Locals` is not `Sync`.
#[inline(always)]
pub fn get() -> &'static Locals {
    let locals: *const Locals;
    // SAFETY: this is the architecture's initial-exec sequence for the variable above, for which zeros are valid.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {locals}, fs:0",
            "add {locals}, [rip + graphwatch_locals@gottpoff]",
            locals = out(reg) locals,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {offset}, :gottprel:graphwatch_locals",
            "ldr {offset}, [{offset}, :gottprel_lo12:graphwatch_locals]",
            "mrs {locals}, tpidr_el0",
            "add {locals}, {locals}, {offset}",
            offset = out(reg) _,
            locals = out(reg) locals,
            options(pure, nomem, nostack),
        );
        &*locals
    }
}

impl Locals {
    /// Its address is kept, which saves a call into the C library in every hook.
    #[inline(always)]
    pub fn errno(&self) -> &'static Cell<c_int> {
        self.errno.get().unwrap_or_else(|| {
            // SAFETY: `errno` lives as long as the thread, and a `Cell` has the layout of its contents.
            let errno = unsafe { &*libc::__errno_location().cast() };
            self.errno.set(Some(errno));
            errno
        })
    }
}
