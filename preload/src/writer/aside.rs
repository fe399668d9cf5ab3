//! Writes a fact straight to the trace, past the channel and the writer, which this process may not have.

use std::collections::BTreeMap;

use graphwatch_protos::frame::Header;
use graphwatch_protos::trace::{Aside, Chunk, LostPreload, aside::Kind};
use prost::Message;

use super::definitions::fingerprint;
use crate::identity;
use crate::output::TraceFile;
use crate::sys;

/// `trace` is `None` when this thread could not open it. The writer thread may still have it open.
pub fn write(trace: Option<TraceFile>, time: u64, mut kind: Kind) {
    add_fingerprints(&mut kind);
    let chunk =
        Chunk { process: Some(identity::info()), aside: Some(Aside { time, kind: Some(kind) }), ..Chunk::default() };
    let payload = chunk.encode_to_vec();
    let frame = [&Header::plain(identity::origin(), &payload).to_bytes(), payload.as_slice()].concat();
    match trace {
        Some(mut trace) => _ = trace.append(&frame),
        None => super::append_frame(frame),
    }
}

/// Only a run that has a trace hears of it, for what is no reason to make a file.
pub fn write_if_recording(kind: impl FnOnce() -> Kind) {
    let trace = if super::has_trace() { TraceFile::open().ok() } else { TraceFile::open_if_begun() };
    if trace.is_some() || super::has_trace() {
        write(trace, sys::now(), kind());
    }
}

fn add_fingerprints(kind: &mut Kind) {
    let frames: Vec<_> = match kind {
        Kind::Crash(crash) => {
            crash.python_stack.iter_mut().chain(crash.unloaded.iter_mut().flat_map(|it| &mut it.python_stack)).collect()
        }
        Kind::ChildEnd(end) => end.python_stack.iter_mut().collect(),
        Kind::LostPreload(_) => return,
    };
    let mut known = BTreeMap::new();
    for frame in frames {
        frame.fingerprint = *known.entry(frame.file.clone()).or_insert_with(|| fingerprint(&frame.file));
    }
}

pub fn write_lost_preload(pid: u32, command: Vec<String>) {
    write_if_recording(|| Kind::LostPreload(LostPreload { pid, command }));
}
