//! GPU time from CUPTI's activity API, for as long as nothing else in the process wants CUPTI.

mod api;
mod buffers;
mod locate;
mod profilers;
mod records;
mod session;

use std::sync::atomic::{AtomicBool, Ordering};

use graphwatch_protos::trace::GPU_TIME;

pub use profilers::{FIRST_CALLS, is_function, looked_up};

use crate::settings::GpuMode;
use crate::{nvtx, record, sys};

impl GpuMode {
    /// CUPTI times either a graph or its nodes, never both.
    fn kinds(self) -> &'static [u32] {
        match self {
            Self::Off | Self::Events => &[],
            Self::Graphs => &[records::REPLAY],
            Self::Kernels => &[records::KERNEL, records::COPY, records::PEER_COPY, records::FILL],
        }
    }

    /// How the names begin of the calls whose records tie work to its launch. Replays need none: their order tells.
    fn calls(self) -> &'static [&'static str] {
        if self == Self::Kernels { &["cuGraphLaunch", "cuLaunch", "cuMemcpy", "cuMemset"] } else { &[] }
    }

    /// Only full buffers come back before exit, so this bounds what a killed process loses.
    fn buffer_bytes(self) -> usize {
        if self == Self::Kernels { 256 << 10 } else { 16 << 10 }
    }
}

/// CUPTI attaches now or never: later, it would wait for all work on the GPU, which may be waiting for the program.
pub fn start(mode: GpuMode) {
    session::start(mode);
}

static HAS_MEMORY_NODE: AtomicBool = AtomicBool::new(false);

pub fn note_memory_node() {
    HAS_MEMORY_NODE.store(true, Ordering::Relaxed);
}

/// CUPTI 13.0 can crash in the launch of a graph that allocates. It is stopped here, and not at the node, so that it is not
/// flushed in the middle of the capture.
pub fn before_instantiate() {
    if HAS_MEMORY_NODE.load(Ordering::Relaxed) && session::running().is_some() {
        session::step_aside("a graph has memory nodes, on which CUPTI can crash");
    }
}

/// For `GraphInstantiate::gpu_graph`.
///
/// # Safety
/// `exec` is a live `CUgraphExec`.
pub unsafe fn graph_number(exec: u64) -> u32 {
    // SAFETY: the caller's promise.
    session::running().map_or(0, |session| unsafe { session.cupti.graph_number(exec) })
}

/// For `Node::gpu_index`.
///
/// # Safety
/// `node` is 0 or a live `CUgraphNode`.
pub unsafe fn node_index(node: u64) -> u32 {
    let session = session::running().filter(|session| session.mode == GpuMode::Kernels && node != 0);
    // SAFETY: the caller's promise.
    session.map_or(0, |session| unsafe { session.cupti.node_index(node) })
}

fn step_aside(reason: &str) {
    nvtx::withdraw();
    if matches!(GpuMode::current(), GpuMode::Graphs | GpuMode::Kernels) {
        if session::running().is_some_and(|it| it.mode == GpuMode::Graphs && it.cupti.graph_tracing_is_final()) {
            sys::warn(
                "with this CUPTI, GRAPHWATCH_GPU=graphs hides the kernels inside graphs from the program's profiler",
            );
        }
        session::step_aside(reason);
    }
}

/// Says in the trace what is timed from now on, or why nothing is.
fn report(outcome: Result<String, String>) {
    let (Ok(detail) | Err(detail)) = &outcome;
    record::capability(GPU_TIME, outcome.is_ok(), detail);
}
