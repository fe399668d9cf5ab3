//! The moments at which the core calls the optional parts: adapters, CUPTI, crash and process tracking.
//!
//! Each runs under [`crate::record::contain`], so it may record events and cannot disturb `errno`.

use crate::adapters::{self, Moment};

/// In every process, before `main`. Must take microseconds.
pub fn library_loaded() {
    crate::cupti::find_next_getenv();
}

/// When Python looks up the entry point of the extension module with this last name.
pub fn python_extension_loading(name: &[u8]) {
    adapters::notify(Moment::ExtensionLoading(name));
}

/// Before the process's first recorded driver call, which is usually `cuInit`.
pub fn first_driver_use() {
    adapters::notify(Moment::FirstDriverUse);
}

/// After the first `cuInit` that succeeds.
pub fn after_init() {
    crate::cupti::after_init();
}

/// Streams here and below are as in `Event::stream`.
pub fn before_graph_launch(exec: u64, _stream: u64) {
    adapters::notify(Moment::BeforeGraphLaunch { exec });
}

pub fn capture_began(stream: u64) {
    adapters::notify(Moment::CaptureBegan { stream });
}

/// `graph` is 0 when the capture failed.
pub fn capture_ended(stream: u64, graph: u64) {
    adapters::notify(Moment::CaptureEnded { stream, graph });
}

pub fn graph_instantiating() {
    crate::cupti::before_instantiate();
}

pub fn graph_instantiated(exec: u64, graph: u64) {
    adapters::notify(Moment::GraphInstantiated { exec, graph });
}

pub fn graph_exec_destroying(exec: u64) {
    adapters::notify(Moment::GraphExecDestroying { exec });
}

/// On the writer thread, before each periodic write. Must not block.
pub fn writer_tick() {
    crate::crash::stuck_calls::record_long();
}

/// In the child of a `fork`, where only async-signal-safe calls are allowed.
pub fn forked_child() {
    adapters::notify(Moment::ForkedChild);
}
