//! PyTorch's device allocator, autograd engine and errors, seen through functions that its libraries call in each other.
//!
//! A mangled name spells out its parameters, so these hooks fit every version that has the name.

pub mod layout;
pub mod release;

use std::ffi::{CStr, c_char};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Allocator, AllocatorOutOfMemory, BackwardCall, OverwrittenOutputAccess};

use super::{Adapter, TURNED_OFF, driver_used, holders, record_alloc, record_fact, record_free};
use crate::interpose::Entry;

pub static ADAPTER: Adapter = Adapter::new("torch", |_| {});

/// Exports each name. A call is shown to `$watch`, with the real function's address, and then jumps there: exceptions
/// pass through no frame of ours.
macro_rules! watch_calls {
    ($($watch:path: $($name:literal)|+;)*) => {$($(
        const _: () = {
            static REAL: $crate::interpose::Symbol =
                $crate::interpose::Symbol::new($crate::interpose::c_name(concat!($name, "\0")));

            extern "C" fn choose(entry: &$crate::interpose::Entry) -> usize {
                let real = REAL.address().unwrap_or_else(|| $crate::adapters::torch::undefined($name));
                $crate::sys::if_recording(|| $watch(entry, real));
                real
            }
            $crate::interpose::jump_hook!($name, choose);
        };
    )+)*};
}
pub(super) use watch_calls;

/// The same for functions that run for every tensor, take only integers, and return at most one. They are called and
/// not jumped to, which saves no registers. `$watch` sees only the calls for which `$matters` holds, which must not panic.
macro_rules! watch_frequent_calls {
    ($($watch:ident $parameters:tt if $matters:ident: $($name:literal)|+;)*) => {$($(
        watch_frequent_calls!(@one $watch $parameters $matters $name);
    )+)*};
    (@one $watch:ident ($($argument:ident),*) $matters:ident $name:literal) => {
        const _: () = {
            static REAL: $crate::interpose::Symbol =
                $crate::interpose::Symbol::new($crate::interpose::c_name(concat!($name, "\0")));

            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn export($($argument: usize),*) -> usize {
                #[inline(never)]
                unsafe fn watch($($argument: usize),*) {
                    // SAFETY: the program's own arguments.
                    #[allow(unused_unsafe)]
                    $crate::sys::if_recording(|| unsafe { $watch($($argument),*) });
                }
                type Real = unsafe extern "C-unwind" fn($($argument: usize),*) -> usize;
                let real = REAL.address().unwrap_or_else(|| $crate::adapters::torch::undefined($name));
                // SAFETY: the program's own arguments, and then the call that it made.
                #[allow(unused_unsafe)]
                unsafe {
                    if $matters($($argument),*) {
                        watch($($argument),*);
                    }
                    std::mem::transmute::<usize, Real>(real)($($argument),*)
                }
            }
        };
    };
}
pub(super) use watch_frequent_calls;

/// Does what the loader would have done, had our export not satisfied it.
#[cold]
pub fn undefined(name: &str) -> ! {
    eprintln!("symbol lookup error: undefined symbol: {name}");
    // SAFETY: no preconditions.
    unsafe { libc::_exit(127) }
}

watch_frequent_calls! {
    memory_usage(address, change, allocated, reserved, device) if is_device_memory:
        "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
}

watch_calls! {
    out_of_memory: "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
    backward: "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
        | "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b";
    check_failed: "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
        | "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs";
}

#[inline]
fn is_on() -> bool {
    driver_used() && ADAPTER.start(|| Ok(release::name()))
}

/// A `c10::Device` fills the low bytes of a register, its type first.
fn is_cuda(device: usize) -> bool {
    device as u8 == layout::DEVICE_CUDA
}

#[inline]
fn is_device_memory(_address: usize, _change: usize, _allocated: usize, _reserved: usize, device: usize) -> bool {
    is_cuda(device)
}

#[inline]
fn memory_usage(address: usize, change: usize, _allocated: usize, _reserved: usize, _device: usize) {
    if !is_on() {
        return;
    }
    if change.cast_signed() > 0 {
        record_alloc(Allocator::Torch, address, change);
        holders::block_allocated(address);
    } else if change != 0 {
        record_free(Allocator::Torch, address);
        holders::block_freed(address);
    }
}

fn out_of_memory(entry: &Entry, _real: usize) {
    let [bytes, allocated, reserved, ..] = entry.arguments.map(|argument| argument as u64);
    if is_cuda(entry.arguments[3]) && is_on() {
        let allocator = Allocator::Torch.into();
        record_fact(Kind::AllocatorOutOfMemory(AllocatorOutOfMemory { allocator, bytes, allocated, reserved }));
    }
}

/// It does not start the adapter: under a pluggable allocator no tensor is seen, and the trace must not claim so.
fn backward(_entry: &Entry, _real: usize) {
    if TURNED_OFF.is_none() {
        record_fact(Kind::BackwardCall(BackwardCall {}));
    }
}

/// Three functions of `TensorImpl` and `StorageImpl` throw torch.compile's error, and all three throw others that
/// correct programs catch. Only the message tells them apart, and each passes it here.
fn check_failed(entry: &Entry, _real: usize) {
    const OVERWRITTEN: &str = "Error: accessing tensor output of CUDAGraphs that has been overwritten";
    const MAX_MESSAGE: usize = 4096;

    if !driver_used() {
        return;
    }
    // SAFETY: under both of libstdc++'s ABIs, a string starts with a pointer to its terminated characters.
    let message = unsafe { CStr::from_ptr(*(entry.arguments[3] as *const *const c_char)) }.to_bytes();
    if message.starts_with(OVERWRITTEN.as_bytes()) && is_on() {
        let message = String::from_utf8_lossy(&message[..message.len().min(MAX_MESSAGE)]).into_owned();
        record_fact(Kind::OverwrittenOutputAccess(OverwrittenOutputAccess { message }));
    }
}
