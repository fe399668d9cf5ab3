//! Writes a fact straight to the trace, past the channel and the writer, which this process may not have.

use std::collections::BTreeMap;

use graphwatch_protos::frame::Header;
use graphwatch_protos::trace::{Aside, Chunk, LostPreload, aside::Kind};
use prost::Message;

use super::definitions::fingerprint;
use crate::identity;
use crate::output::TraceFile;
use crate::sys;

pub fn write(trace: TraceFile, time: u64, mut kind: Kind) {
    add_fingerprints(&mut kind);
    let chunk =
        Chunk { process: Some(identity::info()), aside: Some(Aside { time, kind: Some(kind) }), ..Chunk::default() };
    let payload = chunk.encode_to_vec();
    let _ = trace.append(&[&Header::plain(identity::origin(), &payload).to_bytes(), payload.as_slice()].concat());
}

/// This run's trace, if some process has begun it or this one is about to.
pub fn open_if_recording() -> Option<TraceFile> {
    if super::has_trace() { TraceFile::open().ok() } else { TraceFile::open_if_begun() }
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

/// Only a run that has a trace hears of it: clearing a child's environment is no reason to make a file.
pub fn write_lost_preload(pid: u32, command: Vec<String>) {
    if let Some(trace) = open_if_recording() {
        write(trace, sys::now(), Kind::LostPreload(LostPreload { pid, command }));
    }
}
