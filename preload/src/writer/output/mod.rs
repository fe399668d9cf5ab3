//! Where the trace goes.

mod file;
mod names;

use std::io;
use std::path::PathBuf;

use graphwatch_protos::frame::Origin;

use super::warn;
use crate::process::identity;
pub use file::{TraceFile, may_grow_to};

pub struct Output {
    pub path: PathBuf,
    pub origin: Origin,
    /// The path that the settings ask for. Another run may have it.
    wanted: PathBuf,
    inode: Option<u64>,
    warned: bool,
}

impl Output {
    pub fn new() -> Self {
        let wanted = names::wanted();
        Self { path: wanted.clone(), origin: identity::origin(), wanted, inode: None, warned: false }
    }

    /// Appends one frame, and tells whether that worked.
    pub fn append(&mut self, frame: &[u8]) -> bool {
        let result = self.open().and_then(|trace| trace.append(frame));
        if let Err(error) = &result
            && !std::mem::replace(&mut self.warned, true)
        {
            warn(&format!("cannot write {}: {error}", self.path.display()));
        }
        result.is_ok()
    }

    /// No descriptor is kept between frames, since the program may close it and reuse its number.
    fn open(&mut self) -> io::Result<TraceFile> {
        if let Some(trace) = self.inode.and_then(|inode| TraceFile::reopen(&self.path, inode)) {
            return Ok(trace);
        }
        let trace = TraceFile::open_as(&self.wanted)?;
        trace.show_run_alive();
        (self.path, self.inode) = (trace.path().to_owned(), Some(trace.inode()));
        if trace.is_new() && self.path != self.wanted {
            warn(&format!("{} is taken, so this run is recorded in {}", self.wanted.display(), self.path.display()));
        }
        Ok(trace)
    }
}
