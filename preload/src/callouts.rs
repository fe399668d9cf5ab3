//! The moments at which the core calls the optional parts: adapters, CUPTI, crash and process tracking.
//!
//! Each runs under [`crate::record::contain`], so it may record events and cannot disturb `errno`.

/// In every process, before `main`. Must take microseconds.
pub fn library_loaded() {
    crate::cupti::find_next_getenv();
}

/// Before the process's first recorded driver call, which is usually `cuInit`.
pub fn first_driver_use() {}

/// Before each `cuInit`.
pub fn before_init() {}

/// After the first `cuInit` that succeeds.
pub fn after_init() {
    crate::cupti::after_init();
}

/// Streams here and below are as in `Event::stream`.
pub fn before_graph_launch(_exec: u64, _stream: u64) {}

/// After a launch that succeeded.
pub fn after_graph_launch(_exec: u64, _stream: u64) {}

/// Before a call that begins a capture or creates an empty graph.
pub fn before_new_graph() {
    crate::cupti::before_new_graph();
}

pub fn capture_began(_stream: u64) {}

/// `graph` is 0 when the capture failed.
pub fn capture_ended(_stream: u64, _graph: u64) {}

pub fn graph_instantiated(_exec: u64, _graph: u64) {}

pub fn graph_exec_destroying(_exec: u64) {}

/// On the writer thread, before each periodic write. Must not block.
pub fn writer_tick() {}

/// In the child of a `fork`, where only async-signal-safe calls are allowed.
pub fn forked_child() {}

/// At normal exit, after the program's and the driver's own exit handlers.
pub fn process_exiting() {}
