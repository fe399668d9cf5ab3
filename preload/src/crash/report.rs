//! Gathers what is known about a fatal fault, and writes it after everything that was recorded before.

use graphwatch_protos::trace::process_end::Cause;
use graphwatch_protos::trace::{Crash, NativeFrame, PythonFrame, aside::Kind};
use libc::{c_int, siginfo_t, ucontext_t};

use super::crash_stack::step;
use super::fatal::{self, Fault};
use super::{maps, relay, stuck_calls, unloads};
use crate::identity::{self, invocation};
use crate::output::{self, TraceFile};
use crate::python;
use crate::sys::{self, descriptors, loaded, machine};
use crate::writer::{self, aside};

const MAX_FRAMES: usize = 128;
const SEGV_MAPERR: c_int = 1;

pub(super) fn write(signal: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    let time = sys::now();
    let mut crash = Crash { signal, sender: fatal::sender(info).unwrap_or(0), ..Crash::default() };
    let mut fault = Fault::new(signal, info, context);

    // Process 1 may outlive the signal, and then needs its files.
    step(|| {
        if std::process::id() != 1 && descriptors::are_used_up() {
            descriptors::unshare();
        }
    });

    // Early, since other threads go on working and what they do from here on would never have happened.
    step(|| {
        stuck_calls::record_all();
        writer::finish(Cause::Crash);
    });

    let handled = relay::last_fault_on_this_thread().filter(|_| crash.sender == std::process::id());
    let mut addresses = unwind(fault, context);
    if let Some(handled) = handled
        && let Some(depth) = addresses.iter().position(|&address| address == handled.instruction)
    {
        addresses.drain(..depth);
        (fault, crash.handled_signal) = (handled, handled.signal);
    }
    step(|| describe_fault(&mut crash, fault));
    step(|| {
        // The frames that our hooks add are left out, unless the fault is ours.
        let frames = addresses.iter().enumerate().filter(|&(depth, &address)| depth == 0 || !loaded::is_ours(address));
        frames.for_each(|(_, &address)| crash.native_stack.push(native_frame(address)));
    });
    step(|| read_python_stack(&mut crash.python_stack));
    step(|| {
        let trace = TraceFile::open().ok();
        let mut invocation = invocation::of_this_process();
        if let Some(trace) = &trace {
            output::keep_inputs(&mut invocation, std::process::id(), trace);
        }
        let crash =
            Crash { invocation: Some(invocation), ancestors: identity::ancestors(), ..std::mem::take(&mut crash) };
        aside::write(trace, time, Kind::Crash(crash));
    });
}

fn describe_fault(crash: &mut Crash, fault: Fault) {
    crash.code = fault.code;
    crash.instruction = fault.instruction as u64;
    crash.stack_pointer = fault.stack_pointer as u64;
    crash.thread = sys::thread_id();
    crash.thread_name = std::fs::read_to_string("/proc/thread-self/comm").unwrap_or_default().trim_end().to_owned();
    // A general protection fault comes as SI_KERNEL, with no address.
    if matches!(fault.signal, libc::SIGSEGV | libc::SIGBUS) && fault.raised_by_kernel() && fault.code != libc::SI_KERNEL
    {
        crash.address = Some(fault.address as u64);
        // Our own allocations may have filled the hole by now.
        let was_mapped = (fault.signal, fault.code) != (libc::SIGSEGV, SEGV_MAPERR);
        crash.mapping = was_mapped.then(|| maps::mapping_at(fault.address)).flatten();
        let may_be_unloaded = crash.mapping.is_none() || fault.address == fault.instruction;
        crash.unloaded = may_be_unloaded.then(|| unloads::library_that_held(fault.address)).flatten();
    }
}

/// An address within the current instruction of each frame, from the interrupted one outwards.
fn unwind(fault: Fault, context: &mut ucontext_t) -> Vec<usize> {
    let mut addresses = Vec::with_capacity(MAX_FRAMES);
    addresses.push(fault.instruction);
    let registers = context.uc_mcontext;
    step(|| {
        // After a call through a bad pointer there is no code to unwind from, but the caller is known.
        if fault.raised_by_kernel() && fault.signal == libc::SIGSEGV && fault.address == fault.instruction {
            // SAFETY: if the read faults, the step ends.
            unsafe { machine::return_to_caller(context) };
            addresses.push(machine::instruction(context));
        }
        let interrupted = machine::instruction(context);
        let handled = relay::last_fault_on_this_thread().map(|handled| handled.instruction);
        let mut past_our_handler = false;
        let visit = |frame: &backtrace::Frame| {
            let address = frame.ip() as usize;
            if past_our_handler && (address != 0 || handled == Some(0)) {
                addresses.push(if Some(address) == handled { address } else { address - 1 });
            }
            past_our_handler |= address == interrupted;
            addresses.len() < MAX_FRAMES
        };
        // SAFETY: on Linux the unwinder is thread-safe by itself. If it faults on a smashed stack, the step ends.
        unsafe { backtrace::trace_unsynchronized(visit) };
    });
    context.uc_mcontext = registers;
    addresses
}

fn native_frame(address: usize) -> NativeFrame {
    let in_object = loaded::containing(address, |object| NativeFrame {
        library: object.path(),
        build_id: object.build_id().unwrap_or_default().to_vec(),
        offset: (address - object.bias()) as u64,
        function: object.function_at(address).unwrap_or_default().to_string_lossy().into_owned(),
    });
    in_object.unwrap_or(NativeFrame { offset: address as u64, ..NativeFrame::default() })
}

pub(super) fn read_python_stack(stack: &mut Vec<PythonFrame>) {
    python::visit_frames_after_fault(|frame| {
        stack.push(PythonFrame {
            file: frame.file.to_string(),
            function: frame.function.to_string(),
            line: frame.line,
            fingerprint: None,
        });
    });
}
