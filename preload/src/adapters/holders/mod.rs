//! Counts, before each replay, the program's references to the graph's outputs.
//!
//! Every tensor reaches Python through `THPVariable_Wrap`: new ones, views, `detach()`, and those that torch.compile
//! rebuilds from an address. So watching that function finds all the holders of a buffer, with no scan of the heap.
//! Their counts are read without the GIL. That is safe because a tensor's Python object is freed only after one of the
//! two destructors below has begun, and they wait for the ledger's lock.

mod filter;
mod ledger;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, Mutex};

use graphwatch_protos::trace::References;
use graphwatch_protos::trace::event::Kind;
use ledger::{Hints, Ledger};

use super::torch::layout::{self, DataPointer};
use super::torch::{release, watch_frequent_calls};
use super::{Adapter, Moment, record_fact};
use crate::python;
use crate::sys::loaded;

pub static ADAPTER: Adapter = Adapter::new("torch-holders", notice);

/// Nothing else is locked, and nothing is recorded, while this is held.
static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(|| Mutex::new(Ledger::new(&HINTS)));
static HINTS: Hints = Hints::new();
static WATCHING: AtomicBool = AtomicBool::new(false);
/// The virtual table of a plain `TensorImpl`. Other kinds of tensor have destructors that we do not see.
static PLAIN_TENSOR: AtomicUsize = AtomicUsize::new(0);
static PYTHON_OBJECT_FIELD: AtomicUsize = AtomicUsize::new(0);

watch_frequent_calls! {
    tensor_wrapped(handle) if may_be_an_output:
        "_Z16THPVariable_WrapRKN2at10TensorBaseE"
        | "_Z16THPVariable_WrapON2at10TensorBaseE"
        | "_Z16THPVariable_WrapN2at10TensorBaseE";
    tensor_dying(tensor) if may_be_a_holder:
        "_ZN3c1010TensorImplD0Ev" | "_ZN3c1010TensorImpl17release_resourcesEv";
}

fn notice(moment: Moment) {
    match moment {
        Moment::CaptureBegan { stream } => {
            if ADAPTER.has_started() || release::bindings().is_some() {
                ADAPTER.start(start);
            }
            with_ledger(|ledger| ledger.begin_capture(stream));
        }
        Moment::CaptureEnded { stream, graph } => with_ledger(|ledger| ledger.end_capture(stream, graph)),
        Moment::GraphInstantiated { exec, graph } => with_ledger(|ledger| ledger.instantiate(exec, graph)),
        Moment::GraphExecDestroying { exec } => with_ledger(|ledger| ledger.destroy(exec)),
        Moment::BeforeGraphLaunch { exec } => record_changes(exec),
        // The lock may be held by a thread that the child does not have.
        Moment::ForkedChild => WATCHING.store(false, Relaxed),
        Moment::ExtensionLoading(_) | Moment::FirstDriverUse => {}
    }
}

fn start() -> Result<String, String> {
    let minor = release::known_minor()?;
    python::check_objects_can_be_read()?;
    let table = loaded::export(c"_ZTVN3c1010TensorImplE").ok_or("PyTorch exports no TensorImpl")? as *const usize;
    // SAFETY: a `TensorImpl` has many more virtual functions than these.
    let (table, destructors) = unsafe {
        let table = table.add(layout::TABLE_HEADER);
        (table, [layout::SLOT_DELETE, layout::SLOT_RELEASE_RESOURCES].map(|slot| *table.add(slot)))
    };
    if !destructors.into_iter().all(loaded::is_ours) {
        return Err("this build of PyTorch destroys tensors unseen".into());
    }
    PLAIN_TENSOR.store(table as usize, Relaxed);
    PYTHON_OBJECT_FIELD.store(layout::tensor_python_object(minor), Relaxed);
    WATCHING.store(true, Release);
    Ok(release::name())
}

/// After a panic the lock stays poisoned, and so no count is read from a tensor whose death was missed.
fn with_ledger(act: impl FnOnce(&mut Ledger)) {
    if WATCHING.load(Acquire)
        && let Ok(mut ledger) = LEDGER.lock()
    {
        act(&mut ledger);
    }
}

#[inline]
pub fn block_allocated(address: usize) {
    if HINTS.is_capturing() {
        with_ledger(|ledger| ledger.block_allocated(address));
    }
}

#[inline]
pub fn block_freed(address: usize) {
    if HINTS.is_capturing() {
        with_ledger(|ledger| ledger.block_freed(address));
    }
}

/// # Safety
/// `handle` is the address of a `TensorBase`, which is a pointer to a live `TensorImpl`.
#[inline]
unsafe fn may_be_an_output(handle: usize) -> bool {
    // SAFETY: the caller's promise.
    let storage = || unsafe { cuda_storage(*(handle as *const usize)) };
    WATCHING.load(Acquire) && storage().is_some_and(|address| HINTS.is_capturing() || HINTS.buffers.may_hold(address))
}

/// # Safety
/// As for [`may_be_an_output`].
unsafe fn tensor_wrapped(handle: usize) {
    // SAFETY: the caller's promise.
    let tensor = unsafe { *(handle as *const usize) };
    // SAFETY: as above.
    if let Some(address) = unsafe { cuda_storage(tensor) } {
        with_ledger(|ledger| ledger.tensor_seen(tensor, address));
    }
}

/// Where the tensor's storage starts, if it is a plain tensor on a GPU.
///
/// # Safety
/// `tensor` must be null or a live `TensorImpl`.
#[inline]
unsafe fn cuda_storage(tensor: usize) -> Option<usize> {
    // SAFETY: fields of the tensor, and of the storage that it keeps alive.
    unsafe {
        (tensor as *const usize).as_ref().filter(|&&table| table == PLAIN_TENSOR.load(Relaxed))?;
        let storage = Some(*((tensor + layout::TENSOR_STORAGE) as *const usize)).filter(|&storage| storage != 0)?;
        let pointer = &*((storage + layout::STORAGE_DATA) as *const DataPointer);
        (pointer.device_type == layout::DEVICE_CUDA && pointer.data != 0).then_some(pointer.data)
    }
}

#[inline]
fn may_be_a_holder(tensor: usize) -> bool {
    HINTS.tensors.may_hold(tensor)
}

fn tensor_dying(tensor: usize) {
    with_ledger(|ledger| ledger.tensor_died(tensor));
}

fn record_changes(exec: u64) {
    let mut changes = Vec::new();
    // SAFETY: the ledger asks only about tensors that are alive, and its lock keeps them so.
    with_ledger(|ledger| changes = ledger.changed_counts(exec, |tensor| unsafe { python_references(tensor) }));
    for (address, count) in changes {
        record_fact(Kind::References(References { address: address as u64, count }));
    }
}

/// # Safety
/// `tensor` must be a `TensorImpl` whose destruction has not begun.
unsafe fn python_references(tensor: usize) -> u32 {
    // SAFETY: the tensor's field, and the low half of the count that starts a Python object. The thread that holds
    // the GIL may be changing either.
    unsafe {
        let field = AtomicUsize::from_ptr((tensor + PYTHON_OBJECT_FIELD.load(Relaxed)) as *mut usize);
        match field.load(Acquire) & !1 {
            0 => 1,
            object => AtomicU32::from_ptr(object as *mut u32).load(Relaxed),
        }
    }
}
