//! Asks the driver what a capture made of a call, for as long as any capture is open.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::node::Placement;
use graphwatch_protos::trace::{Event, LEGACY_STREAM, Node};

use super::abi::{CuResult, NOT_FOUND, SUCCESS};
use super::library;

const STATUS_ACTIVE: u32 = 1;
const INVALIDATED: CuResult = 901;
const UNJOINED: CuResult = 904;

/// Too high a count costs only time.
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub struct Capture {
    pub id: u64,
    pub graph: u64,
    /// The node that the stream's next work will follow, if there is just one.
    tip: Option<u64>,
}

pub fn began() {
    OPEN.fetch_add(1, Ordering::Relaxed);
}

/// Any other failure of `cuStreamEndCapture` may have left the capture open.
pub fn end_returned(result: CuResult) {
    if matches!(result, SUCCESS | INVALIDATED | UNJOINED) {
        OPEN.update(Ordering::Relaxed, Ordering::Relaxed, |open| open.saturating_sub(1));
    }
}

#[inline]
pub fn any_open() -> bool {
    OPEN.load(Ordering::Relaxed) != 0
}

/// The legacy stream cannot capture, and asking about it during a capture is an error.
#[inline]
pub fn active_on(stream: u64) -> Option<Capture> {
    if !any_open() || stream == LEGACY_STREAM { None } else { ask(stream) }
}

fn ask(stream: u64) -> Option<Capture> {
    let (mut status, mut id, mut graph, mut tips, mut count) = (0, 0, 0, ptr::null(), 0);
    match library::capture_info_v3(stream, &mut status, &mut id, &mut graph, &mut tips, &mut ptr::null(), &mut count) {
        Err(NOT_FOUND) => library::capture_info_v2(stream, &mut status, &mut id, &mut graph, &mut tips, &mut count),
        answer => answer,
    }
    .ok()?;
    // SAFETY: the driver's array stays valid until the stream is used again.
    let tip = || (count == 1 && !tips.is_null()).then(|| unsafe { *tips });
    (status == STATUS_ACTIVE).then(|| Capture { id, graph, tip: tip() })
}

/// For stream work that has just succeeded.
#[inline]
pub fn node_made_by(event: &Event) -> Option<Box<Node>> {
    let capture = active_on(event.stream)?;
    if let Some(Kind::Alloc(_)) = event.kind {
        crate::cupti::note_memory_node();
    }
    let made_node = match &event.kind {
        Some(Kind::EventRecord(record)) => record.external,
        Some(Kind::EventWait(wait)) => wait.external,
        Some(Kind::Copy(copy)) => copy.bytes != 0,
        Some(Kind::Fill(fill)) => fill.bytes != 0,
        Some(Kind::Alloc(alloc)) => alloc.bytes != 0,
        _ => true,
    };
    let handle = capture.tip.filter(|_| made_node).unwrap_or(0);
    Some(Box::new(Node {
        placement: Placement::Captured.into(),
        handle,
        // SAFETY: the driver has just made it, unless it is null.
        gpu_index: unsafe { crate::cupti::node_index(handle) },
        graph: capture.graph,
        capture_id: capture.id,
        ..Node::default()
    }))
}
