//! The calls in which libc starts a program itself, out of sight of the `exec` and `wait` hooks.
//!
//! A cancelled thread unwinds through these, so they hold nothing to drop.

use std::ffi::{c_char, c_int};

use libc::{FILE, pid_t, posix_spawn_file_actions_t, posix_spawnattr_t};

use super::children::{self, Key, Program};
use super::wait;
use crate::identity::{environment, masking};
use crate::interpose::next;
use crate::record;
use crate::sys::strings::{Strings, string, with_environment};
use crate::sys::{now, on_spare_stack};
use crate::writer::aside;

fn started(key: Key, time: u64, program: Program) {
    // A thread that has called the driver has room on its stack for the unwinder.
    let wants_native_stack = record::is_native_program() && record::has_recorded();
    let native_stack = wants_native_stack.then(|| record::with_recorder(|thread| thread.native_stack())).flatten();
    on_spare_stack(|| {
        children::note(key, time, native_stack.unwrap_or(0), program);
        if environment::drops_library(program.environment) {
            aside::write_lost_preload(key.pid(), masking::mask(program.command()));
        }
    });
}

macro_rules! spawn_hooks {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut pid_t,
            path: *const c_char,
            actions: *const posix_spawn_file_actions_t,
            attributes: *const posix_spawnattr_t,
            arguments: Strings,
            environment: Strings,
        ) -> c_int {
            let (time, mut unwanted) = (now(), 0);
            let pid = if pid.is_null() { &raw mut unwanted } else { pid };
            // SAFETY: the caller's arguments, which a successful call has shown to be valid.
            unsafe {
                let error = next::$name()(pid, path, actions, attributes, arguments, environment);
                if error == 0 {
                    let path = string(path).unwrap_or_default().to_bytes();
                    started(Key::Pid(*pid as u32), time, Program { path, arguments, environment });
                }
                error
            }
        }
    )*};
}

spawn_hooks!(posix_spawn, posix_spawnp);

/// # Safety
/// `line` is a C string.
unsafe fn started_shell(key: Key, time: u64, line: *const c_char) {
    let arguments = [c"sh".as_ptr(), c"-c".as_ptr(), line, std::ptr::null()];
    // SAFETY: the caller's promise, and the array outlives the call.
    let arguments = unsafe { Strings::new(arguments.as_ptr()) };
    with_environment(|environment| started(key, time, Program { path: b"/bin/sh", arguments, environment }));
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn system(line: *const c_char) -> c_int {
    let key = Key::Shell((&raw const line).addr());
    if !line.is_null() {
        // SAFETY: the caller's argument.
        unsafe { started_shell(key, now(), line) };
    }
    // SAFETY: the caller's argument.
    let status = unsafe { next::system()(line) };
    if !line.is_null() {
        wait::reaped(key, status);
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn popen(line: *const c_char, mode: *const c_char) -> *mut FILE {
    let time = now();
    // SAFETY: the caller's arguments.
    let stream = unsafe { next::popen()(line, mode) };
    if !stream.is_null() {
        // SAFETY: the caller's argument.
        unsafe { started_shell(Key::Shell(stream.addr()), time, line) };
    }
    stream
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pclose(stream: *mut FILE) -> c_int {
    // SAFETY: the caller's argument.
    let status = unsafe { next::pclose()(stream) };
    wait::reaped(Key::Shell(stream.addr()), status);
    status
}
