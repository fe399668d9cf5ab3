//! `GRAPHWATCH_PINPOINT`: has the driver write a light GPU core dump at a fault or a hang, and records its facts.
//!
//! A thread of ours asks for dumps and reads them. The program's threads wait for it when they learn of a fault, so that
//! the facts are in the trace before the error, and before the process can end.

mod driver_thread;
mod dump_settings;
mod grid_ids;
mod mapped;
mod progress;
mod watcher;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Event, LEGACY_STREAM, PINPOINT, copy::Space, is_sticky};

use super::abi::{CuResult, SUCCESS};
use super::{contexts, library};
use crate::crash::{self, termination};
use crate::sys::{self, PerProcess};
use crate::{record, settings, writer};
use dump_settings::DumpSettings;
use watcher::Watcher;

/// How long after its dump an error may take to arrive.
const ERROR_DELAY: Duration = Duration::from_secs(2);

static WATCHER: PerProcess<Watcher> = PerProcess::new();

/// After the first `cuInit`, and so before the first context. Any earlier, the driver crashes.
pub fn start() {
    if !settings::pinpoint() {
        if settings::hang_after().is_some() {
            sys::warn("GRAPHWATCH_HANG_AFTER has no effect without GRAPHWATCH_PINPOINT=on");
        }
        return;
    }
    let hang_after = settings::hang_after();
    match record::with_recorder(|_| DumpSettings::apply()) {
        Some(Ok(dumps)) => {
            record::capability(PINPOINT, true, "");
            WATCHER.get_or_init(|| Watcher::new(dumps, hang_after)).spawn();
            termination::listen(&termination::Listener { dying, asked_to_end, exiting });
        }
        Some(Err(reason)) => {
            sys::warn(&format!("cannot pinpoint faults: {reason}"));
            record::capability(PINPOINT, false, &reason);
        }
        None => {}
    }
}

/// For each recorded call that has returned, before its event is pushed. It may correct the result.
#[cold]
pub fn follow(event: &mut Event) {
    let Some(watcher) = WATCHER.get() else { return };
    // Launches and copies wait too, when the GPU's queue is full.
    if event.result == SUCCESS && (may_have_waited(event) || progress::is_queued_work(event)) {
        watcher.longest_wait.fetch_max(event.duration, Relaxed);
    }
    if event.result == SUCCESS && may_have_waited(event) {
        event.result = withheld_error(watcher).unwrap_or(SUCCESS);
    }
    if is_sticky(event.result) {
        watcher.context_failed();
        event.result = Some(watcher.usual_error.load(SeqCst)).filter(|&error| error != SUCCESS).unwrap_or(event.result);
        // If we ended the context because the process is dying, the error must not be what it dies of.
        crash::yield_to_crash();
    } else if event.result == SUCCESS {
        grid_ids::follow(event);
        if watcher.hang_after.is_some() {
            progress::mark(event);
        }
    }
}

/// Just before a graph is instantiated. `None` when its grid ids are not measured.
pub fn before_instantiate(thread: &mut record::Thread) -> Option<grid_ids::Begun> {
    WATCHER.get().filter(|_| !thread.in_flight().is_active())?;
    grid_ids::begin(contexts::current(&mut thread.contexts))
}

fn may_have_waited(event: &Event) -> bool {
    match &event.kind {
        Some(Kind::Copy(copy)) => event.node.is_none() && (copy.blocking || copy.destination_space() != Space::Device),
        kind => matches!(kind, Some(Kind::HostSync(_))),
    }
}

/// After a dump the driver lets the stream run on, so a wait can succeed just before the error arrives. Without the dump
/// that wait would have failed, and so it must here.
fn withheld_error(watcher: &Watcher) -> Option<CuResult> {
    if !watcher.has_dump() {
        return None;
    }
    watcher.catch_up();
    // The dump may have proved to be another rank's, and a query could then break a sound capture.
    if !watcher.has_dump() {
        return None;
    }
    // A context that the dump did not end is not waited for again.
    let has_waited = watcher.error_is_overdue.load(SeqCst);
    let deadline = Instant::now() + ERROR_DELAY;
    while !has_waited && Instant::now() < deadline {
        match library::stream_query(LEGACY_STREAM) {
            Err(error) if is_sticky(error) => return Some(error),
            _ => sys::pause(Duration::from_millis(1)),
        }
    }
    watcher.error_is_overdue.store(true, SeqCst);
    None
}

/// The program has tried to set an attribute of core dumps, with `result`. Since we turned dumps on for the whole
/// process, the driver ignores what is set for one context, so the attribute is set for the process too.
///
/// # Safety
/// The other arguments are those of the program's call.
pub unsafe fn program_set(result: CuResult, attribute: u32, value: *const u8, size: *mut usize) -> CuResult {
    let Some(watcher) = WATCHER.get().filter(|_| !value.is_null()) else { return result };
    let set = |_: &mut _| {
        library::set_dump_attribute(attribute, value, size).ok()?;
        watcher.dumps.yield_to_program(attribute);
        Some(SUCCESS)
    };
    record::with_recorder(set).flatten().unwrap_or(result)
}

/// Work that was given to the context will never finish, and a new context may fault in its turn.
pub fn context_ended(context: u32) {
    if let Some(watcher) = WATCHER.get() {
        watcher.catch_up();
        progress::forget(context);
        grid_ids::forget(context);
        watcher.start_afresh();
    }
}

/// In a signal handler.
fn dying(signal: i32) {
    if let Some(watcher) = WATCHER.get() {
        watcher.dying_of.store(signal, SeqCst);
        exiting();
        writer::flush();
    }
}

/// In a signal handler.
fn asked_to_end(signal: i32) {
    if let Some(watcher) = WATCHER.get() {
        watcher.note_signal(signal);
    }
}

/// Reads a dump that no call has noticed, and removes our files.
fn exiting() {
    if let Some(watcher) = WATCHER.get() {
        watcher.catch_up();
        watcher.dumps.remove_folder();
    }
}

/// The child of a fork has no watcher thread, and cannot use the parent's GPU.
pub fn forget_parent() {
    WATCHER.forget();
}
