//! The parent's view of a child's end. It is the only view of a child that has no working handler of ours.
//!
//! A cancelled thread unwinds through the hooks, so they hold nothing to drop.

use std::ffi::c_int;

use graphwatch_protos::trace::{ChildEnd, ChildStart, Event, Frame, aside::Kind, event};
use libc::{pid_t, rusage, siginfo_t};

use super::children::{self, Child, Key};
use crate::crash::FAULT_SIGNALS;
use crate::interpose::next;
use crate::output::{self, TraceFile};
use crate::record::{self, Stacks, intern};
use crate::sys::{self, on_spare_stack};
use crate::writer::{self, aside};

/// `status` is as `waitpid` gives it.
pub(super) fn reaped(key: Key, status: c_int) {
    if status != -1 && !libc::WIFEXITED(status) && !libc::WIFSIGNALED(status) {
        return;
    }
    on_spare_stack(|| {
        children::take(key, |child| {
            if let Some(child) = child.filter(|child| child.ran_a_program()) {
                announce(key, child);
            }
            if libc::WIFSIGNALED(status) && FAULT_SIGNALS.contains(&libc::WTERMSIG(status)) {
                write_crash(key, libc::WTERMSIG(status), child);
            } else if libc::WIFEXITED(status)
                && libc::WEXITSTATUS(status) != 0
                && let Some(child) = child.filter(|child| child.started_by_python() && child.ran_a_program())
            {
                write_failure(key, libc::WEXITSTATUS(status), child);
            }
        });
    });
}

fn announce(key: Key, child: &Child) {
    if child.lost_preload {
        // The run may have had no trace when the child started.
        aside::write_lost_preload(key.pid(), child.command());
    }
    if !writer::has_trace() {
        return;
    }
    record::with_recorder(|thread| {
        let frames = child.python_stack().into_iter().map(|frame| Frame {
            file: intern::text(&frame.file),
            function: intern::text(&frame.function),
            line: frame.line,
            ..Frame::default()
        });
        let start = ChildStart { pid: key.pid(), command: child.command() };
        let event = Event {
            start_delta: child.start_time as i64,
            duration: sys::now().saturating_sub(child.start_time),
            python_stack: intern::stack(&frames.collect::<Vec<_>>()),
            kind: Some(event::Kind::ChildStart(start)),
            native_stack: child.native_stack,
            ..thread.event(Stacks::None)
        };
        thread.push(event);
    });
}

fn end_of(key: Key, child: Option<&Child>) -> ChildEnd {
    ChildEnd {
        pid: key.pid(),
        start_time: child.map_or(0, |child| child.start_time),
        python_stack: child.map(Child::python_stack).unwrap_or_default(),
        invocation: child.and_then(Child::invocation),
        ..ChildEnd::default()
    }
}

fn write_crash(key: Key, signal: c_int, child: Option<&Child>) {
    let trace = TraceFile::open().ok();
    let mut end = ChildEnd { signal, ..end_of(key, child) };
    if let (Some(invocation), Some(trace)) = (&mut end.invocation, &trace) {
        output::keep_inputs(invocation, key.pid(), trace);
    }
    aside::write(trace, sys::now(), Kind::ChildEnd(end));
}

/// A shell or a compiler driver only fails when the program below it crashes, and this has the Python line for both.
fn write_failure(key: Key, exit_code: c_int, child: &Child) {
    aside::write_if_recording(|| Kind::ChildEnd(ChildEnd { exit_code, ..end_of(key, Some(child)) }));
}

/// # Safety
/// `wait` fills the status that it is given when it returns a pid.
unsafe fn watch(status: *mut c_int, wait: impl FnOnce(*mut c_int) -> pid_t) -> pid_t {
    let mut unwanted = 0;
    let status = if status.is_null() { &raw mut unwanted } else { status };
    let pid = wait(status);
    if pid > 0 {
        // SAFETY: the caller's contract.
        reaped(Key::Pid(pid as u32), unsafe { *status });
    }
    pid
}

macro_rules! wait_hooks {
    ($($name:ident($($pid:ident)?; $($parameter:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($pid: pid_t,)? status: *mut c_int $(, $parameter: $type)*) -> pid_t {
            // SAFETY: the caller's arguments.
            unsafe { watch(status, |status| next::$name()($($pid,)? status $(, $parameter)*)) }
        }
    )*};
}

wait_hooks! {
    wait(;);
    waitpid(pid; options: c_int);
    wait3(; options: c_int, usage: *mut rusage);
    wait4(pid; options: c_int, usage: *mut rusage);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitid(
    kind: libc::idtype_t,
    id: libc::id_t,
    info: *mut siginfo_t,
    options: c_int,
) -> c_int {
    // SAFETY: the caller's arguments. After a successful call `info` describes a child, or has a pid of 0.
    unsafe {
        let result = next::waitid()(kind, id, info, options);
        let reaps = result == 0 && options & libc::WNOWAIT == 0;
        if let Some(info) = info.as_ref().filter(|info| reaps && info.si_pid() > 0) {
            let key = Key::Pid(info.si_pid() as u32);
            match info.si_code {
                libc::CLD_EXITED => reaped(key, libc::W_EXITCODE(info.si_status(), 0)),
                libc::CLD_KILLED | libc::CLD_DUMPED => reaped(key, libc::W_EXITCODE(0, info.si_status())),
                _ => {}
            }
        }
        result
    }
}
