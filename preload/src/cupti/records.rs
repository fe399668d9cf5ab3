//! Reads CUPTI's activity records.
//!
//! Each release from 12.8 through 13 only appends to these records, so the fields that we read stay where they are.

use std::mem::offset_of;

use cudarc::cupti::sys::{
    CUpti_ActivityAPI, CUpti_ActivityGraphTrace2, CUpti_ActivityKernel9, CUpti_ActivityKind, CUpti_ActivityMemcpy5,
    CUpti_ActivityMemcpyPtoP4, CUpti_ActivityMemset4,
};
use graphwatch_protos::trace::{GpuCall, GpuWork, gpu_work::Kind};

pub const REPLAY: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE as u32;
pub const KERNEL: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
pub const COPY: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_MEMCPY as u32;
pub const PEER_COPY: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_MEMCPY2 as u32;
pub const FILL: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_MEMSET as u32;
const DRIVER_CALL: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_DRIVER as u32;
const RUNTIME_CALL: u32 = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_RUNTIME as u32;

pub enum Record {
    /// `name` is the address of a kernel's name, or 0.
    Work {
        work: GpuWork,
        name: usize,
    },
    Call(GpuCall),
}

/// Where one kind of work record keeps its fields.
struct Layout {
    kind: Kind,
    start: usize,
    end: usize,
    device: usize,
    stream: usize,
    correlation: usize,
    graph: usize,
    node: Option<usize>,
    name: Option<usize>,
}

macro_rules! layout {
    ($kind:ident, $record:ty $(, node: $node:ident)? $(, name: $name:ident)?) => {
        Layout {
            kind: Kind::$kind,
            start: offset_of!($record, start),
            end: offset_of!($record, end),
            device: offset_of!($record, deviceId),
            stream: offset_of!($record, streamId),
            correlation: offset_of!($record, correlationId),
            graph: offset_of!($record, graphId),
            node: None$(.or(Some(offset_of!($record, $node))))?,
            name: None$(.or(Some(offset_of!($record, $name))))?,
        }
    };
}

/// Reads the record at the start of `bytes`. `clock_offset` turns CUPTI's times into ours.
///
/// Gives nothing for a kind that we did not ask for, or for work that had not finished when it was flushed.
pub fn read(bytes: &[u8], clock_offset: u64) -> Option<Record> {
    let fields = Fields { bytes, clock_offset };
    let layout = match fields.u32(0)? {
        REPLAY => layout!(Replay, CUpti_ActivityGraphTrace2),
        KERNEL => layout!(Kernel, CUpti_ActivityKernel9, node: graphNodeId, name: name),
        COPY => layout!(Copy, CUpti_ActivityMemcpy5, node: graphNodeId),
        PEER_COPY => layout!(Copy, CUpti_ActivityMemcpyPtoP4, node: graphNodeId),
        FILL => layout!(Fill, CUpti_ActivityMemset4, node: graphNodeId),
        DRIVER_CALL | RUNTIME_CALL => return fields.call(),
        _ => return None,
    };
    fields.work(&layout)
}

/// The part of CUPTI's node id that a node keeps when its graph is instantiated, counted from 1.
pub fn node_index(node_id: u64) -> u32 {
    if node_id == 0 { 0 } else { (node_id as u32).wrapping_add(1) }
}

struct Fields<'a> {
    bytes: &'a [u8],
    clock_offset: u64,
}

impl Fields<'_> {
    fn work(&self, layout: &Layout) -> Option<Record> {
        let (start, duration) = self.span(layout.start, layout.end)?;
        let work = GpuWork {
            start,
            duration,
            kind: layout.kind.into(),
            correlation: self.u32(layout.correlation)?,
            stream: self.u32(layout.stream)?,
            device: self.u32(layout.device)?,
            name: 0,
            node_index: node_index(layout.node.map_or(Some(0), |at| self.u64(at))?),
            graph: self.u32(layout.graph)?,
        };
        Some(Record::Work { work, name: layout.name.map_or(Some(0), |at| self.u64(at))? as usize })
    }

    fn call(&self) -> Option<Record> {
        let (start, duration) = self.span(offset_of!(CUpti_ActivityAPI, start), offset_of!(CUpti_ActivityAPI, end))?;
        let correlation = self.u32(offset_of!(CUpti_ActivityAPI, correlationId))?;
        Some(Record::Call(GpuCall { correlation, start, duration }))
    }

    fn span(&self, start: usize, end: usize) -> Option<(u64, u64)> {
        let start = self.u64(start).filter(|&time| time != 0)?;
        Some((start.wrapping_add(self.clock_offset), self.u64(end)?.checked_sub(start)?))
    }

    fn u32(&self, at: usize) -> Option<u32> {
        self.bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
    }

    fn u64(&self, at: usize) -> Option<u64> {
        self.bytes.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}
