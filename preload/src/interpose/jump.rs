//! Exports that look at a call and then jump to its target, leaving no frame behind.
//!
//! The target sees the program's own return address, which `dlsym` goes by, and may throw a C++ exception.

use std::arch::naked_asm;

/// A call, as it arrived.
#[repr(C)]
pub struct Entry {
    /// The first integer arguments.
    pub arguments: [usize; 6],
    /// The return address.
    pub caller: usize,
}

/// Exports `$name`. It calls `$choose`, an `extern "C" fn(&Entry) -> usize`, and jumps to the address that this
/// returns, with all arguments as they were.
macro_rules! jump_hook {
    ($name:expr, $choose:path) => {
        const _: () = {
            const _: extern "C" fn(&$crate::interpose::Entry) -> usize = $choose;

            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn export() {
                $crate::interpose::jump_through!($choose)
            }
        };
    };
}
pub(crate) use jump_hook;

/// The body of a naked function that works like an export of `jump_hook!`.
macro_rules! jump_through {
    ($choose:path) => {
        std::cfg_select! {
            target_arch = "x86_64" => std::arch::naked_asm!(
                "lea r11, [rip + {choose}]",
                "jmp {detour}",
                choose = sym $choose,
                detour = sym $crate::interpose::jump::detour,
            ),
            target_arch = "aarch64" => std::arch::naked_asm!(
                "adrp x9, {choose}",
                "add x9, x9, :lo12:{choose}",
                "b {detour}",
                choose = sym $choose,
                detour = sym $crate::interpose::jump::detour,
            ),
        }
    };
}
pub(crate) use jump_through;

/// Saves the argument registers, with an [`Entry`] lowest, around a call of the chooser in `r11`.
///
/// # Safety
/// Only `jump_through!` may jump here.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C" fn detour() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 200",
        ".cfi_adjust_cfa_offset 200",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "mov [rsp + 56], rax",
        "mov rax, [rsp + 200]; mov [rsp + 48], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rsp + 64 + 16 * \\n], xmm\\n",
        ".endr",
        "mov rdi, rsp",
        "call r11",
        "mov r11, rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rsp + 64 + 16 * \\n]",
        ".endr",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "mov rax, [rsp + 56]",
        "add rsp, 200",
        ".cfi_adjust_cfa_offset -200",
        "jmp r11",
        ".cfi_endproc",
    )
}

/// Saves the argument registers, with an [`Entry`] lowest, around a call of the chooser in `x9`.
///
/// # Safety
/// Only `jump_through!` may jump here.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C" fn detour() {
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, #208",
        ".cfi_def_cfa_offset 208",
        "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]",
        "stp x30, x8, [sp, #48]; stp x6, x7, [sp, #64]",
        ".cfi_offset x30, -160",
        "stp q0, q1, [sp, #80]; stp q2, q3, [sp, #112]; stp q4, q5, [sp, #144]; stp q6, q7, [sp, #176]",
        "mov x0, sp",
        "blr x9",
        "mov x16, x0",
        "ldp q0, q1, [sp, #80]; ldp q2, q3, [sp, #112]; ldp q4, q5, [sp, #144]; ldp q6, q7, [sp, #176]",
        "ldp x0, x1, [sp]; ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]",
        "ldp x30, x8, [sp, #48]; ldp x6, x7, [sp, #64]",
        ".cfi_restore x30",
        "add sp, sp, #208",
        ".cfi_def_cfa_offset 0",
        "br x16",
        ".cfi_endproc",
    )
}
