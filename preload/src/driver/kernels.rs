//! Copies a kernel's arguments, by the layout that the driver reports.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use graphwatch_protos::trace::Launch;
use graphwatch_protos::trace::event::Kind;

use super::abi::{CuResult, INVALID_VALUE, KernelArguments, KernelParams, SUCCESS};
use super::call::Done;
use super::{library, modules};
use crate::record::Cache;
use crate::record::channel::MAX_PAYLOAD_BYTES;
use crate::record::intern::{self, Kernel, KernelLayout, ParameterSlot};
use crate::writer::LaunchHeader;

const MAX_ARGUMENT_BYTES: usize = MAX_PAYLOAD_BYTES - LaunchHeader::BYTES - MAX_LIBRARY_CALL_BYTES;
const MAX_LIBRARY_CALL_BYTES: usize = 1 << 10;
/// From here on, errors are about the GPU or a capture, and not about the handle.
const FIRST_LAUNCH_ERROR: CuResult = 700;
const EXTRA_BUFFER: usize = 1;
const EXTRA_BUFFER_SIZE: usize = 2;

static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Runs a call that may unload code. Its handles can be reused at once, and a stale layout would read past the
/// arguments, so every thread forgets what it knew. It does so again afterwards, in case it learnt some meanwhile.
pub fn unloading(call: impl FnOnce() -> CuResult) -> CuResult {
    UNLOADS.fetch_add(1, Ordering::AcqRel);
    let result = call();
    UNLOADS.fetch_add(1, Ordering::AcqRel);
    result
}

#[inline]
fn layout_of(cache: &mut Cache<KernelLayout>, handle: u64, result: CuResult) -> KernelLayout {
    match cache.get(handle, UNLOADS.load(Ordering::Acquire)) {
        Some(layout) => layout,
        None if handle != 0 && (result == SUCCESS || result >= FIRST_LAUNCH_ERROR) => learn(cache, handle, result),
        None => KernelLayout::default(),
    }
}

#[cold]
fn learn(cache: &mut Cache<KernelLayout>, handle: u64, result: CuResult) -> KernelLayout {
    let kernel = intern::KERNELS.intern(&ask_driver(handle));
    let slots = intern::KERNELS.get(kernel).and_then(|kernel| kernel.parameters.as_deref()).unwrap_or_default();
    let layout = KernelLayout { kernel, image: modules::image_of(handle), slots };
    // After a failure the driver may not have answered.
    if result == SUCCESS {
        cache.insert(handle, layout);
    }
    layout
}

/// A launch takes either kind of handle, and only trying tells which it is.
fn ask_driver(handle: u64) -> Kernel {
    let mut name: *const c_char = ptr::null();
    let as_kernel = || parameters(handle, library::kernel_parameter_count, library::kernel_parameter);
    let parameters = if library::function_name(&mut name, handle).is_ok() {
        parameters(handle, library::function_parameter_count, library::function_parameter).or_else(as_kernel)
    } else {
        library::kernel_name(&mut name, handle).ok().and_then(|()| as_kernel())
    };
    // SAFETY: the driver returns a C string that lives as long as the kernel.
    let name = (!name.is_null()).then(|| intern::text(&unsafe { CStr::from_ptr(name) }.to_string_lossy()));
    Kernel { name: name.unwrap_or(0), parameters }
}

type ParameterCount = fn(u64, &mut usize) -> Result<(), CuResult>;
type ParameterInfo = fn(u64, usize, &mut usize, &mut usize) -> Result<(), CuResult>;

/// Before CUDA 13.2 the driver gives no count, and the end shows only as a refusal, which it logs.
fn parameters(handle: u64, count_of: ParameterCount, info: ParameterInfo) -> Option<Vec<ParameterSlot>> {
    let (mut slots, mut count) = (Vec::new(), 0);
    let is_counted = count_of(handle, &mut count).is_ok();
    while slots.len() < MAX_ARGUMENT_BYTES {
        if is_counted && slots.len() == count {
            return Some(slots);
        }
        let mut slot = ParameterSlot { offset: 0, size: 0 };
        match info(handle, slots.len(), &mut slot.offset, &mut slot.size) {
            Ok(()) if slot.offset.saturating_add(slot.size) <= MAX_ARGUMENT_BYTES => slots.push(slot),
            Err(INVALID_VALUE) => return Some(slots),
            _ => break,
        }
    }
    None
}

impl Done<'_> {
    /// Describes a launch or a kernel node. The arguments are read only if the driver has accepted them.
    ///
    /// # Safety
    /// `params` holds the call's own function and arguments.
    #[inline]
    pub unsafe fn launch(&mut self, params: &KernelParams) -> Kind {
        let payload = &mut self.thread.payload;
        let layout = layout_of(&mut self.thread.kernels, params.function, self.event.result);
        let (KernelLayout { kernel, image, .. }, call) = (layout, self.thread.library_call.bytes());
        let header =
            LaunchHeader { kernel, image, grid: params.grid, block: params.block, call_bytes: call.len() as u32 };
        payload.extend(header.to_bytes());
        if self.event.result == SUCCESS {
            // SAFETY: the driver has just read the same arguments by the same layout.
            unsafe { pack(params.arguments, layout, payload) };
        }
        payload.extend(call);
        Kind::Launch(Launch::default())
    }
}

/// # Safety
/// `arguments` are valid for a kernel with this layout.
#[inline]
unsafe fn pack(arguments: KernelArguments, layout: KernelLayout, payload: &mut Vec<u8>) {
    if arguments.separate.is_null() {
        // SAFETY: the caller's promise.
        return payload.extend(unsafe { packed_buffer(arguments.extra) });
    }
    let end = layout.slots.iter().map(|slot| slot.offset + slot.size).max().unwrap_or(0);
    payload.resize(LaunchHeader::BYTES + end, 0);
    for (index, slot) in layout.slots.iter().enumerate().filter(|(_, slot)| slot.size != 0) {
        // SAFETY: the caller's promise: there is an address for each parameter, with a value of its size.
        let value = unsafe { slice::from_raw_parts(*arguments.separate.add(index), slot.size) };
        let place = &mut payload[LaunchHeader::BYTES + slot.offset..];
        // Most are pointers and `int`s, for which a fixed length saves a call to `memcpy`.
        match slot.size {
            8 => place[..8].copy_from_slice(&value[..8]),
            4 => place[..4].copy_from_slice(&value[..4]),
            size => place[..size].copy_from_slice(value),
        }
    }
}

/// # Safety
/// `extra` is null or a valid list.
unsafe fn packed_buffer<'a>(mut extra: *const usize) -> &'a [u8] {
    let (mut buffer, mut size) = (ptr::null::<u8>(), ptr::null::<usize>());
    // SAFETY: the caller's promise. The walk stops at the end mark, or at a tag that we do not know.
    unsafe {
        while !extra.is_null() {
            match *extra {
                EXTRA_BUFFER => buffer = *extra.add(1) as _,
                EXTRA_BUFFER_SIZE => size = *extra.add(1) as _,
                _ => break,
            }
            extra = extra.add(2);
        }
        if buffer.is_null() || size.is_null() {
            return &[];
        }
        slice::from_raw_parts(buffer, size.read_unaligned().min(MAX_ARGUMENT_BYTES))
    }
}
