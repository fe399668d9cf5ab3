//! Finds the graphs that can tell the host that they are done before their stream is.
//!
//! A program that has seen such a signal from a graph's last node expects the stream to be idle. An event after the
//! graph would keep it busy for longer, so those graphs are not timed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Event, EventRecord};

use crate::driver::abi::CuResult;
use crate::driver::library;

const HOST: u32 = 3;
const CHILD: u32 = 4;
const EVENT_RECORD: u32 = 7;
const SEMAPHORE_SIGNAL: u32 = 8;
const MEMORY_OPERATIONS: u32 = 12;

/// Most programs make no such node, and their graphs need not be searched.
static ANY_MADE: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn node_made(event: &Event) {
    use Kind::{EventRecord as Record, HostFunction, StreamValue};
    if matches!(event.kind, Some(HostFunction(_) | StreamValue(_) | Record(EventRecord { external: true, .. }))) {
        ANY_MADE.store(true, Relaxed);
    }
}

/// True also when the driver does not say.
pub fn can_signal_host(graph: u64) -> bool {
    ANY_MADE.load(Relaxed) && search(graph).unwrap_or(true)
}

/// A conditional node's body cannot hold such nodes.
fn search(graph: u64) -> Result<bool, CuResult> {
    for node in library::nodes_of(graph)? {
        let (mut node_type, mut child) = (0, 0);
        library::node_type(node, &mut node_type)?;
        if node_type == CHILD {
            library::child_graph(node, &mut child)?;
        }
        if matches!(node_type, HOST | EVENT_RECORD | SEMAPHORE_SIGNAL | MEMORY_OPERATIONS)
            || child != 0 && search(child)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
