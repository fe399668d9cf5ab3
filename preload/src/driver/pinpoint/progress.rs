//! `GRAPHWATCH_HANG_AFTER`: tells GPU work that is stuck from a long queue of work that gets done.
//!
//! After each piece of work, its stream is told to clear a word of host memory. The watcher only reads those words: a
//! driver call could block behind the very thread that hangs.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use graphwatch_protos::trace::Event;
use graphwatch_protos::trace::event::Kind;

use super::mapped::{self, PerContext};
use crate::driver::abi::CuResult;
use crate::driver::library;
use crate::sys;

/// A word is 1 while its work is unfinished.
#[repr(align(4096))]
struct Marks([AtomicU32; 16384]);

static MARKS: PerContext<Marks> = PerContext::new(|| Box::new(Marks([const { AtomicU32::new(0) }; _])));
static MARKED: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub fn is_queued_work(event: &Event) -> bool {
    let is_work = match &event.kind {
        Some(Kind::Copy(copy)) => !copy.blocking,
        kind => matches!(kind, Some(Kind::Launch(_) | Kind::GraphLaunch(_) | Kind::Fill(_) | Kind::HostFunction(_))),
    };
    is_work && event.node.is_none()
}

/// For a call that has succeeded.
pub fn mark(event: &Event) {
    if !is_queued_work(event) || event.stream == 0 || HAS_FAILED.load(SeqCst) {
        return;
    }
    if let Err(error) = try_to_mark(event.context, event.stream)
        && !graphwatch_protos::trace::is_sticky(error)
        && !HAS_FAILED.swap(true, SeqCst)
    {
        sys::warn(&format!("GRAPHWATCH_HANG_AFTER is off: following the GPU's progress failed with error {error}"));
    }
}

fn try_to_mark(context: u32, stream: u64) -> Result<(), CuResult> {
    let marks = &MARKS.get(context).unwrap_or_else(|| MARKS.claim(context)).0;
    let on_gpu = mapped::address_on_gpu(marks)?;
    let index = MARKED.fetch_add(1, SeqCst) % marks.len();
    // A word that is still set from the last time round is shared, and cleared by whichever work finishes first.
    marks[index].store(1, SeqCst);
    library::write_value(stream, on_gpu + (index * size_of::<AtomicU32>()) as u64, 0, 0)
        .inspect_err(|_| marks[index].store(0, SeqCst))
}

/// A number that changes whenever work finishes. `None` when none is unfinished, or that is not known.
pub fn finished_so_far() -> Option<usize> {
    let marked = MARKED.load(SeqCst);
    let unfinished = MARKS.iter().flat_map(|marks| &marks.0).filter(|mark| mark.load(SeqCst) != 0).count();
    (unfinished != 0 && !HAS_FAILED.load(SeqCst)).then(|| marked.wrapping_sub(unfinished))
}

pub fn forget(context: u32) {
    MARKS.release(context, |marks| marks.0.iter().for_each(|word| word.store(0, SeqCst)));
}
