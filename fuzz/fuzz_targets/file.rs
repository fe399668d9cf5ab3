//! Any bytes as a file, and then as a chunk's payload, since a mutation never gets past a checksum.
#![no_main]

#[path = "../../analyzer/tests/hostile/pipeline.rs"]
mod pipeline;

use graphwatch_analyzer::input::Traces;
use graphwatch_protos::frame::{Header, Origin};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let header = Header::plain(Origin { run: 1, process: 1 }, input).to_bytes();
    for file in [input.to_vec(), [&header, input].concat()] {
        let mut chunks = Vec::new();
        let read = Traces::from_bytes("fuzz", file).and_then(|traces| traces.read(|_, chunk| chunks.push(chunk)));
        if read.is_ok() && !chunks.is_empty() {
            pipeline::analyze(chunks);
        }
    }
});
