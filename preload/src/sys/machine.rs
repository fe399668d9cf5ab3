//! The registers in a signal's context, and switching stacks, for each architecture.
//!
//! `switch_stack(work, call, top, frame)` stores its frame in `frame` and runs `call(work)` on the stack that ends at
//! `top`; the unwinder can walk through it to the old stack. `return_from(frame)` returns from it at once.

use std::arch::naked_asm;

use libc::ucontext_t;

type Work<'a> = &'a mut dyn FnMut();

pub use architecture::{instruction, return_from, return_to_caller, stack_pointer};

/// Runs `work` on the stack that ends at `top`. `frame` gets what [`return_from`] needs to abandon it.
///
/// # Safety
/// The stack is aligned to 16 bytes, is large enough, and is not in use. `frame` is writable.
pub unsafe fn run_on_stack(top: usize, frame: *mut usize, mut work: Work) {
    extern "C" fn call(work: &mut Work) {
        work();
    }
    // SAFETY: the caller's promise.
    unsafe { architecture::switch_stack(&mut work, call, top, frame) }
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use super::{Work, naked_asm, ucontext_t};

    pub fn instruction(context: &ucontext_t) -> usize {
        context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
    }

    pub fn stack_pointer(context: &ucontext_t) -> usize {
        context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
    }

    /// Undoes a call that has only just been made.
    ///
    /// # Safety
    /// The context is that of a call's first instruction, or the caller survives a fault.
    pub unsafe fn return_to_caller(context: &mut ucontext_t) {
        // SAFETY: the caller's promise.
        let return_address = unsafe { (stack_pointer(context) as *const i64).read_unaligned() };
        context.uc_mcontext.gregs[libc::REG_RIP as usize] = return_address.wrapping_sub(1);
        context.uc_mcontext.gregs[libc::REG_RSP as usize] += 8;
    }

    #[unsafe(naked)]
    pub unsafe extern "C" fn switch_stack(
        work: &mut Work,
        call: extern "C" fn(&mut Work),
        top: usize,
        frame: *mut usize,
    ) {
        naked_asm!(
            ".cfi_startproc",
            "push rbp; mov rbp, rsp",
            ".cfi_def_cfa rbp, 16; .cfi_offset rbp, -16",
            "push rbx; push r12; push r13; push r14; push r15",
            "mov [rcx], rbp",
            "mov rsp, rdx",
            "call rsi",
            "mov rdi, rbp",
            "jmp {return_from}",
            ".cfi_endproc",
            return_from = sym return_from,
        )
    }

    #[unsafe(naked)]
    pub unsafe extern "C" fn return_from(frame: usize) -> ! {
        naked_asm!("lea rsp, [rdi - 40]", "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp", "ret")
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use super::{Work, naked_asm, ucontext_t};

    pub fn instruction(context: &ucontext_t) -> usize {
        context.uc_mcontext.pc as usize
    }

    pub fn stack_pointer(context: &ucontext_t) -> usize {
        context.uc_mcontext.sp as usize
    }

    /// Undoes a call that has only just been made.
    ///
    /// # Safety
    /// None on this architecture, which reads no memory.
    pub unsafe fn return_to_caller(context: &mut ucontext_t) {
        context.uc_mcontext.pc = context.uc_mcontext.regs[30].wrapping_sub(4);
    }

    #[unsafe(naked)]
    pub unsafe extern "C" fn switch_stack(
        work: &mut Work,
        call: extern "C" fn(&mut Work),
        top: usize,
        frame: *mut usize,
    ) {
        naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, -160]!; mov x29, sp",
            ".cfi_def_cfa x29, 160; .cfi_offset x29, -160; .cfi_offset x30, -152",
            "stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]",
            "stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]",
            "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]",
            "str x29, [x3]",
            "mov sp, x2",
            "blr x1",
            "mov x0, x29",
            "b {return_from}",
            ".cfi_endproc",
            return_from = sym return_from,
        )
    }

    #[unsafe(naked)]
    pub unsafe extern "C" fn return_from(frame: usize) -> ! {
        naked_asm!(
            "mov sp, x0",
            "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]",
            "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]",
            "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]",
            "ldp x29, x30, [sp], 160",
            "ret",
        )
    }
}
