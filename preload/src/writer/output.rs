//! Where the trace goes, and which run it belongs to.

use std::fs::OpenOptions;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;

use graphwatch_protos::frame::Origin;

use super::{process_info, warn};
use crate::record::{self, PerProcess};

static SETTINGS: PerProcess<Settings> = PerProcess::new();

struct Settings {
    /// Absolute, since the program may change directory.
    pattern: PathBuf,
    run: u64,
}

/// Called at start-up, before the program can change its environment or directory.
pub fn read_settings() {
    settings();
}

fn settings() -> &'static Settings {
    SETTINGS.get_or_init(|| {
        let pattern = std::env::var_os("GRAPHWATCH_OUTPUT").filter(|path| !path.is_empty());
        let pattern = PathBuf::from(pattern.unwrap_or("trace.pb".into()));
        // SAFETY: no preconditions.
        let run = unsafe { libc::getpgrp() } as u64;
        Settings { pattern: std::path::absolute(&pattern).unwrap_or(pattern), run }
    })
}

pub struct Output {
    pub path: PathBuf,
    pub origin: Origin,
    warned: bool,
}

impl Output {
    pub fn new() -> Self {
        let Settings { pattern, run } = settings();
        let path = pattern
            .to_string_lossy()
            .replace("%h", &process_info::host())
            .replace("%p", &std::process::id().to_string())
            .replace("%r", &process_info::rank().unwrap_or(0).to_string());
        let process = RandomState::new().hash_one((std::process::id(), record::now()));
        Self { path: path.into(), origin: Origin { run: *run, process }, warned: false }
    }

    /// Appends one frame, and tells whether that worked.
    pub fn append(&mut self, frame: &[u8]) -> bool {
        let result = self.try_append(frame);
        if let Err(error) = &result
            && !std::mem::replace(&mut self.warned, true)
        {
            warn(&format!("cannot write {}: {error}", self.path.display()));
        }
        result.is_ok()
    }

    /// No descriptor is kept, since the program may close it and reuse its number. One `write` keeps the frame in one
    /// piece among those of other processes.
    fn try_append(&self, frame: &[u8]) -> io::Result<()> {
        let written = OpenOptions::new().append(true).create(true).open(&self.path)?.write(frame)?;
        if written == frame.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }
}
