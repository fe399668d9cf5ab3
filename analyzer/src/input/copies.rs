//! Lets each chunk through once, when a trace is given together with a copy of it or of a part of it.

use graphwatch_protos::frame::{Header, Origin};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Copies {
    processes: FxHashMap<Origin, Progress>,
    file: usize,
}

struct Progress {
    first_frame: Header,
    highest_index: u64,
    /// The file in which the process last got further. Only there is a chunk out of order trusted to be new, as one
    /// written from a signal handler may be.
    leading_file: Option<usize>,
}

impl Copies {
    pub fn start_file(&mut self) {
        self.file += 1;
    }

    pub fn is_new(&mut self, header: &Header, index: u64) -> bool {
        let this_file = Some(self.file);
        let Some(progress) = self.processes.get_mut(&header.origin) else {
            let progress = Progress { first_frame: *header, highest_index: index, leading_file: this_file };
            self.processes.insert(header.origin, progress);
            return true;
        };
        if index > progress.highest_index {
            (progress.highest_index, progress.leading_file) = (index, this_file);
        } else if *header == progress.first_frame {
            // A copy begins here, as in two files joined by `cat`.
            progress.leading_file = None;
        }
        progress.leading_file == this_file
    }
}
