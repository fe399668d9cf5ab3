//! Writes a fact straight to the trace, past the channel and the writer, which this process may not have.

use graphwatch_protos::frame::Header;
use graphwatch_protos::trace::{Aside, Chunk, LostPreload, aside::Kind};
use prost::Message;

use super::identity;
use crate::writer::TraceFile;

pub fn write(trace: TraceFile, time: u64, kind: Kind) {
    let chunk =
        Chunk { process: Some(identity::info()), aside: Some(Aside { time, kind: Some(kind) }), ..Chunk::default() };
    let payload = chunk.encode_to_vec();
    let _ = trace.append(&[&Header::plain(identity::origin(), &payload).to_bytes(), payload.as_slice()].concat());
}

/// Only a run that has a trace hears of it: clearing a child's environment is no reason to make a file.
pub(super) fn write_lost_preload(pid: u32, command: Vec<String>) {
    if let Some(trace) = TraceFile::open_existing() {
        write(trace, crate::record::now(), Kind::LostPreload(LostPreload { pid, command }));
    }
}
