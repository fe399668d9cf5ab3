//! Writes traces that no program made, to measure the analyzer on.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use graphwatch_protos::frame::{Origin, Packer};
use graphwatch_protos::trace::{Chunk, Definitions, Event, ProcessInfo};
use prost::Message;

const FIRST_TIME: u64 = 1 << 40;

/// One file that the ranks of a job append to.
pub struct TraceFile {
    file: BufWriter<File>,
    packer: Packer,
    /// By rank: the index and the time of its next chunk.
    next: Vec<(u64, u64)>,
}

impl TraceFile {
    pub fn create(path: &Path, ranks: usize) -> Self {
        let file = BufWriter::new(File::create(path).unwrap());
        Self { file, packer: Packer::default(), next: vec![(0, FIRST_TIME); ranks] }
    }

    /// Has the ranks write the same chunk in turn, `times` times, each later than the last.
    pub fn write(&mut self, definitions: Definitions, events: &[Event], times: usize) {
        let span = events.iter().map(|event| event.start_delta).sum::<i64>();
        let body = Chunk { definitions: Some(definitions), events: events.to_vec(), ..Chunk::default() };
        let body = body.encode_to_vec();
        for _ in 0..times {
            for (rank, (index, time)) in (0..).zip(&mut self.next) {
                let process =
                    (*index == 0).then(|| ProcessInfo { pid: rank + 1, rank: Some(rank), ..Default::default() });
                // Two encodings, one after the other, decode as one message.
                let head = Chunk { index: *index, base_time: *time, process, ..Chunk::default() }.encode_to_vec();
                let origin = Origin { run: 1, process: rank.into() };
                self.file.write_all(self.packer.pack(origin, &[head.as_slice(), &body].concat())).unwrap();
                (*index, *time) = (*index + 1, time.saturating_add_signed(span));
            }
        }
    }
}
