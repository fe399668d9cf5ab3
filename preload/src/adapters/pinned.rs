//! PyTorch's cache of pinned host memory.
//!
//! It exports no function that allocates or frees, only one that returns the allocator. That object gets a copy of its
//! virtual table with our `allocate`, which puts our deleter on each block that it hands out.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use graphwatch_protos::trace::Allocator;

use super::torch::layout::{DEVICE_CUDA, DataPointer, Deleter, HOST_BLOCK_SIZE, SLOT_ALLOCATE, TABLE_HEADER};
use super::torch::{release, watch_calls};
use super::{Adapter, record_alloc, record_free};
use crate::interpose::Entry;
use crate::sys::{self, loaded};

pub static ADAPTER: Adapter = Adapter::new("torch-pinned", |_| {});

/// More than the class has in any known release. What is copied from beyond its table is never called.
const TABLE_SLOTS: usize = 48;

type Allocate = unsafe extern "C-unwind" fn(allocator: usize, bytes: usize) -> DataPointer;

static ALLOCATE: OnceLock<Allocate> = OnceLock::new();
static DELETER: OnceLock<Deleter> = OnceLock::new();

watch_calls! {
    allocator_of_device: "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE";
    allocator_of_cuda: "_ZN2at4cuda23getCachingHostAllocatorEv";
}

fn allocator_of_device(entry: &Entry, real: usize) {
    if entry.arguments[0] as u8 == DEVICE_CUDA {
        allocator_of_cuda(entry, real);
    }
}

fn allocator_of_cuda(_entry: &Entry, real: usize) {
    if ADAPTER.has_started() {
        return;
    }
    // SAFETY: both getters only return a pointer, and the one without a parameter ignores the register.
    let allocator = unsafe { std::mem::transmute::<usize, extern "C" fn(u8) -> usize>(real)(DEVICE_CUDA) };
    if allocator != 0 {
        ADAPTER.start(|| {
            release::known_minor()?;
            // SAFETY: it is the allocator of a release whose layout is known.
            unsafe { wrap(allocator) }.ok_or("the allocator's virtual table is not as expected")?;
            Ok(release::name())
        });
    }
}

/// # Safety
/// `allocator` must be a `c10::Allocator` that is never freed.
unsafe fn wrap(allocator: usize) -> Option<()> {
    // SAFETY: the object starts with the address of its table, which is read only within its library. Another thread
    // sees the old table or the new one, and both work.
    unsafe {
        let table_pointer = AtomicUsize::from_ptr(allocator as *mut usize);
        let table = table_pointer.load(Ordering::Acquire) as *const usize;
        loaded::containing(table.wrapping_add(TABLE_SLOTS) as usize, |_| ())?;
        let copy = std::slice::from_raw_parts(table.sub(TABLE_HEADER), TABLE_HEADER + TABLE_SLOTS).to_vec().leak();
        let slots = &mut copy[TABLE_HEADER..];
        ALLOCATE.set(std::mem::transmute::<usize, Allocate>(slots[SLOT_ALLOCATE])).ok()?;
        slots[SLOT_ALLOCATE] = allocate as *const () as usize;
        table_pointer.store(slots.as_ptr() as usize, Ordering::Release);
    }
    Some(())
}

/// # Safety
/// `block` must be a live `HostBlock`.
unsafe fn size_and_address(block: usize) -> [usize; 2] {
    // SAFETY: neither field changes while the block lives.
    unsafe { *((block + HOST_BLOCK_SIZE) as *const [usize; 2]) }
}

unsafe extern "C-unwind" fn allocate(allocator: usize, bytes: usize) -> DataPointer {
    // SAFETY: the call that the program meant to make.
    let mut pointer = unsafe { ALLOCATE.wait()(allocator, bytes) };
    // Another allocator than the cache would have no block for a context, or not always the same deleter.
    if let Some(deleter) = pointer.deleter
        && ![0, pointer.data].contains(&pointer.context)
        && std::ptr::fn_addr_eq(*DELETER.get_or_init(|| deleter), deleter)
    {
        // SAFETY: the cache's context is the block.
        let [size, address] = unsafe { size_and_address(pointer.context) };
        if address == pointer.data && size >= bytes {
            pointer.deleter = Some(free);
            sys::if_recording(|| record_alloc(Allocator::TorchPinned, address, size));
        }
    }
    pointer
}

unsafe extern "C-unwind" fn free(block: usize) {
    // SAFETY: `allocate` checked the block before it attached this deleter.
    unsafe {
        if block != 0 {
            let [_, address] = size_and_address(block);
            sys::if_recording(|| record_free(Allocator::TorchPinned, address));
        }
        DELETER.wait()(block);
    }
}
