//! CuPy's memory pools.
//!
//! For each block that a pool hands out it makes a `PooledMemory`, fills it in, and makes a `MemoryPointer` to it; the
//! block goes back when the `PooledMemory` dies. We wrap those three steps in the two types' C slots. CuPy's own
//! `MemoryHook` would see only the thread that entered it, and builds four keyword dictionaries for each block.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use graphwatch_protos::trace::Allocator;

use super::{Adapter, Moment, major_and_minor, record_alloc, record_free};
use crate::python;
use crate::python::api::{Object, Python};
use crate::python::slots::{self, Allocate, Destroy};
use crate::sys;

pub static ADAPTER: Adapter = Adapter::new("cupy", notice);

const KNOWN_MAJORS: [u32; 2] = [13, 14];

static ALLOCATE_BLOCK: OnceLock<Allocate> = OnceLock::new();
static ALLOCATE_POINTER: OnceLock<Allocate> = OnceLock::new();
static DESTROY_BLOCK: OnceLock<Destroy> = OnceLock::new();
/// The `PooledMemory` that is being filled in. The GIL guards it.
static NEW_BLOCK: AtomicUsize = AtomicUsize::new(0);

/// `import cupy` loads many more extensions after its pool's, so the wrappers are in place before any allocation.
fn notice(moment: Moment) {
    static IMPORT_BEGAN: AtomicBool = AtomicBool::new(false);

    let Moment::ExtensionLoading(extension) = moment else { return };
    if extension == b"memory_hook" {
        IMPORT_BEGAN.store(true, Relaxed);
    }
    if IMPORT_BEGAN.load(Relaxed) && !ADAPTER.has_started() {
        if let Err(why) = python::check_objects_can_be_read() {
            ADAPTER.start(|| Err(why));
            return;
        }
        Python::if_held(|python| {
            let memory = python.loaded_module(c"cupy.cuda.memory")?;
            let (block, pointer) = (memory.attribute(c"PooledMemory")?, memory.attribute(c"MemoryPointer")?);
            Some(ADAPTER.start(|| start(python, &block, &pointer)))
        });
    }
}

fn start(python: Python, block: &Object, pointer: &Object) -> Result<String, String> {
    let version = || python.loaded_module(c"cupy._version")?.attribute(c"__version__")?.text();
    let version = version().ok_or("CuPy's version could not be read")?;
    if !major_and_minor(&version).is_some_and(|(major, _)| KNOWN_MAJORS.contains(&major)) {
        return Err(format!("CuPy {version}: only {} and {} are known", KNOWN_MAJORS[0], KNOWN_MAJORS[1]));
    }
    let (Some(block), Some(pointer)) = (block.as_plain_type(), pointer.as_plain_type()) else {
        return Err(format!("CuPy {version}: its pool's classes are not as expected"));
    };
    // SAFETY: both are types written in C, and each wrapper calls the function that it replaces.
    unsafe {
        slots::wrap_destroy(block, &DESTROY_BLOCK, destroy_block);
        slots::wrap_allocate(block, &ALLOCATE_BLOCK, allocate_block);
        slots::wrap_allocate(pointer, &ALLOCATE_POINTER, allocate_pointer);
    }
    Ok(format!("CuPy {version}"))
}

unsafe extern "C-unwind" fn allocate_block(class: usize, items: isize) -> usize {
    // SAFETY: the call that the interpreter meant to make.
    let block = unsafe { ALLOCATE_BLOCK.wait()(class, items) };
    NEW_BLOCK.store(block, Relaxed);
    block
}

unsafe extern "C-unwind" fn allocate_pointer(class: usize, items: isize) -> usize {
    // SAFETY: `destroy_block` takes a block out of `NEW_BLOCK`, and this is the call that the interpreter meant to make.
    unsafe {
        with_extent(NEW_BLOCK.swap(0, Relaxed), |address, bytes| record_alloc(Allocator::Cupy, address, bytes));
        ALLOCATE_POINTER.wait()(class, items)
    }
}

unsafe extern "C-unwind" fn destroy_block(block: usize) {
    let was_recorded = NEW_BLOCK.compare_exchange(block, 0, Relaxed, Relaxed).is_err();
    // SAFETY: the block is whole until this call, which the interpreter meant to make.
    unsafe {
        if was_recorded {
            with_extent(block, |address, _| record_free(Allocator::Cupy, address));
        }
        DESTROY_BLOCK.wait()(block);
    }
}

/// # Safety
/// `block` must be null or a `PooledMemory`.
unsafe fn with_extent(block: usize, report: impl FnOnce(usize, usize)) {
    // SAFETY: passed on to the caller. The attributes' getters take no reference to a block that is dying.
    let Some(block) = (unsafe { Object::borrow(block) }) else { return };
    sys::if_recording(|| {
        let extent =
            Python::if_held(|_| Some((block.attribute(c"ptr")?.number()?, block.attribute(c"size")?.number()?)));
        if let Some((address, bytes)) = extent {
            report(address, bytes);
        }
    });
}
