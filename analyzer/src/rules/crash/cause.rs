//! Says what the signal meant: above all, what the faulting address was.

use graphwatch_protos::trace::{Crash, MemoryKind};

use super::history::History;
use crate::model::{Buffer, Call, Source};
use crate::process::Process;

const SIGILL: i32 = 4;
const SIGABRT: i32 = 6;
const SIGBUS: i32 = 7;
const SIGFPE: i32 = 8;
/// Linux maps nothing below this.
const NULL_PAGES: u64 = 64 << 10;
/// How far from the stack pointer an overflow may strike: a large frame is touched from either end.
const STACK_REACH: u64 = 64 << 10;

const DEBUG_IT: &str = "look at the innermost frames that are yours; if all are a library's, report it there with these \
                        offsets and build ids";

const SEE_STDERR: &str = "a failed check or an uncaught exception: the last lines of its stderr say which";
const GPU_ERROR_FIRST: &str =
    "fix the GPU error first: every later CUDA call fails, and a destructor may abort on that";

pub struct Cause {
    /// Completes "... died of SIGSEGV: ".
    pub what: String,
    pub help: &'static str,
    /// The driver call that explains the address, and what it did.
    pub call: Option<(Call, &'static str)>,
}

impl Cause {
    fn new(what: impl Into<String>, help: &'static str) -> Self {
        Self { what: what.into(), help, call: None }
    }

    fn by(self, call: Call, label: &'static str) -> Self {
        Self { call: Some((call, label)), ..self }
    }
}

pub fn of(crash: &Crash, process: &Process, history: &History) -> Cause {
    let signal = if crash.handled_signal == 0 { crash.signal } else { crash.handled_signal };
    if let Some(address) = crash.address {
        let verb = if address == crash.instruction { "jumped to" } else { "touched" };
        let cause = in_driver_memory(address, process, history, crash)
            .unwrap_or_else(|| in_host_memory(address, signal, crash));
        return Cause { what: format!("it {verb} {address:#x}, {}", cause.what), ..cause };
    }
    match signal {
        _ if crash.code > 0 => match signal {
            SIGILL => {
                Cause::new("it ran an illegal instruction", "this is a trap in the code, or a build for a newer CPU")
            }
            SIGFPE => Cause::new("an integer was divided by zero, or the quotient overflowed", DEBUG_IT),
            _ => Cause::new("it used a garbage or misaligned pointer, for which the CPU gives no address", DEBUG_IT),
        },
        _ if crash.sender != process.info.pid => Cause::new(
            format!("pid {} sent the signal", crash.sender),
            "find out why that process sent it, as watchdogs do; the stacks show only where this one happened to be",
        ),
        SIGABRT => match history.gpu_failed {
            Some(call) => Cause::new("it aborted after a GPU error", GPU_ERROR_FIRST).by(call, "the error came here"),
            None => Cause::new("it aborted", SEE_STDERR),
        },
        _ => Cause::new("it raised the signal itself", DEBUG_IT),
    }
}

fn in_driver_memory(address: u64, process: &Process, history: &History, crash: &Crash) -> Option<Cause> {
    // Freed addresses get reused by the rest of the program.
    if crash.mapping.as_ref().is_some_and(|mapping| !mapping.permissions.starts_with("---")) {
        return None;
    }
    const KEEP_ALIVE: &str = "keep the memory alive until its last use";
    if let Some(unmap) = process.memory.mappings.at(address).and_then(|mapping| mapping.unmapped) {
        return Some(Cause::new("in a range that had been unmapped", KEEP_ALIVE).by(unmap, "unmapped here"));
    }
    let live = process.memory.owner(address).or(process.memory.driver_allocation(address));
    if let Some(buffer) = live.filter(|buffer| is_device_only(buffer)) {
        let what = format!("in {} in GPU memory, which the CPU cannot reach", crate::words::a(&buffer.describe()));
        let help = "copy the data to the host, or pass the pointer only to kernels and copies";
        return Some(Cause::new(what, help).by(buffer.allocated, "allocated here"));
    }
    let freed = history.freed_at(address).filter(|_| live.is_none())?;
    Some(
        Cause::new(format!("in {} that had been freed", crate::words::a(&freed.describe())), KEEP_ALIVE)
            .by(freed.freed()?, "freed here"),
    )
}

fn is_device_only(buffer: &Buffer) -> bool {
    !buffer.is_host() && buffer.source != Source::Driver(MemoryKind::Managed)
}

fn in_host_memory(address: u64, signal: i32, crash: &Crash) -> Cause {
    let accessible = crash.mapping.as_ref().filter(|mapping| !mapping.permissions.starts_with("---"));
    if let Some(library) = &crash.unloaded {
        let help = "keep the library loaded while anything points into it: callbacks, threads, objects that it made";
        return Cause::new(format!("where {} was before it was unloaded", library.path), help);
    }
    match (accessible, &crash.mapping) {
        _ if address < NULL_PAGES => Cause::new("a null pointer", DEBUG_IT),
        (None, _) if address.abs_diff(crash.stack_pointer) < STACK_REACH => Cause::new(
            "in the stack guard: the stack overflowed",
            "look for runaway recursion or a huge local array in the stack above, or give the thread a larger stack",
        ),
        (Some(mapping), _) if signal == SIGBUS => Cause::new(
            format!("in {}, past the end of what the file holds", mapping.name),
            "the mapped file was cut short, or its filesystem is full; for /dev/shm in a container, raise --shm-size",
        ),
        (_, Some(mapping)) => {
            let name = if mapping.name.is_empty() { "memory" } else { &mapping.name };
            Cause::new(format!("in {name}, whose protection ({}) forbids that", mapping.permissions), DEBUG_IT)
        }
        (_, None) => Cause::new("where nothing is mapped", DEBUG_IT),
    }
}
