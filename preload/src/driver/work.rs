//! Describes work in the same way whether it is given to a stream or to a graph node.

use graphwatch_protos::trace::copy::Space;
use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{
    Alloc, ChildGraph, Conditional, Copy, EventRecord, EventWait, Fill, Free, HostFunction, MemoryKind, StreamValue,
};

use super::abi::*;
use super::call::Done;

pub fn alloc(kind: MemoryKind, address: u64, bytes: u64) -> Kind {
    Kind::Alloc(Alloc { kind: kind.into(), address, bytes })
}

pub fn free(kind: MemoryKind, address: u64) -> Kind {
    Kind::Free(Free { kind: kind.into(), address })
}

pub fn event_record(event: u64, external: bool) -> Kind {
    Kind::EventRecord(EventRecord { event, external })
}

pub fn event_wait(event: u64, external: bool) -> Kind {
    Kind::EventWait(EventWait { event, external })
}

pub fn stream_value(address: u64, waits: bool) -> Kind {
    Kind::StreamValue(StreamValue { address, waits })
}

pub fn child_graph(graph: u64) -> Kind {
    Kind::ChildGraph(ChildGraph { graph })
}

pub const HOST_FUNCTION: Kind = Kind::HostFunction(HostFunction {});

/// One end of a copy.
#[derive(Clone, std::marker::Copy)]
pub struct End {
    space: Space,
    address: u64,
    pitch: u64,
}

pub const ARRAY: End = End { space: Space::Array, address: 0, pitch: 0 };

pub fn host(address: u64) -> End {
    End { space: Space::Host, address, pitch: 0 }
}

pub fn device(address: u64) -> End {
    End { space: Space::Device, address, pitch: 0 }
}

pub fn unified(address: u64) -> End {
    End { space: Space::Unified, address, pitch: 0 }
}

/// Nothing here has been checked if the call failed, so sums wrap.
fn pitched(memory: CopyMemory, x_bytes: u64, row: u64, pitch: u64) -> End {
    let base = match memory.memory_type {
        1 => host(memory.host),
        2 => device(memory.device),
        3 => return ARRAY,
        _ => unified(memory.device),
    };
    End { address: base.address.wrapping_add(row.wrapping_mul(pitch)).wrapping_add(x_bytes), pitch, ..base }
}

/// Bytes in a row, and the count of rows. One row is written as a plain range.
fn shape(bytes: u64, rows: u64) -> (u64, u64) {
    if rows <= 1 { (bytes * rows, 0) } else { (bytes, rows) }
}

fn copy_rows(destination: End, source: End, bytes: u64, rows: u64) -> Copy {
    let (bytes, rows) = shape(bytes, rows);
    let pitch = |end: End| if rows == 0 { 0 } else { end.pitch };
    Copy {
        destination: destination.address,
        source: source.address,
        bytes,
        destination_space: destination.space.into(),
        source_space: source.space.into(),
        blocking: false,
        rows,
        destination_pitch: pitch(destination),
        source_pitch: pitch(source),
    }
}

pub fn copy(destination: End, source: End, bytes: u64) -> Copy {
    copy_rows(destination, source, bytes, 1)
}

pub fn copy_2d(params: Option<&Copy2d>) -> Copy {
    let end = |side: &Side2d| pitched(side.memory, side.x_bytes, side.y, side.pitch);
    params.map_or_else(Copy::default, |it| copy_rows(end(&it.destination), end(&it.source), it.width_bytes, it.height))
}

pub fn copy_3d(params: Option<&Copy3d>) -> Copy {
    let Some(params) = params else { return Copy::default() };
    let first_row = |side: &Side3d| side.z.wrapping_mul(side.height).wrapping_add(side.y);
    let end = |side: &Side3d| pitched(side.memory, side.x_bytes, first_row(side), side.pitch);
    copy_rows(
        end(&params.destination),
        end(&params.source),
        params.width_bytes,
        params.height.wrapping_mul(params.depth),
    )
}

/// Between two pointers an element is a byte.
pub fn batch_copy_3d(copy: BatchCopy3d) -> Kind {
    const POINTER: u32 = 1;
    let [width, height, depth] = copy.extent;
    let end = |operand: BatchOperand| match operand.operand_type {
        POINTER => End { pitch: operand.row_length.max(width), ..unified(operand.pointer) },
        _ => ARRAY,
    };
    Kind::Copy(copy_rows(end(copy.destination), end(copy.source), width, height.wrapping_mul(depth)))
}

/// `width` counts elements of the value's size.
pub fn fill<T: Into<u32>>(destination: u64, pitch: u64, value: T, width: u64, height: u64) -> Kind {
    memset(&MemsetParams {
        destination,
        pitch,
        value: value.into(),
        element_bytes: size_of::<T>() as u32,
        width,
        height,
    })
}

pub fn memset(params: &MemsetParams) -> Kind {
    let (bytes, rows) = shape(params.width.wrapping_mul(params.element_bytes.into()), params.height);
    let pitch = if rows == 0 { 0 } else { params.pitch };
    Kind::Fill(Fill { destination: params.destination, bytes, value: params.value, rows, pitch })
}

impl Done<'_> {
    pub fn memory_operations(&mut self, operations: Array<MemoryOperation>, count: u32) -> Option<Kind> {
        let operations = self.array(operations, count as usize);
        self.batch(operations.iter().filter_map(|operation| match operation.operation {
            1 | 4 => Some(stream_value(operation.address, true)),
            2 | 5 => Some(stream_value(operation.address, false)),
            _ => None,
        }))
    }

    pub fn kernel_node(&mut self, params: &KernelParamsV2) -> Kind {
        let function = if params.base.function == 0 { params.kernel } else { params.base.function };
        self.launch(&KernelParams { function, ..params.base })
    }

    pub fn alloc_node(&self, params: &AllocParams) -> Kind {
        crate::cupti::note_memory_node();
        alloc(MemoryKind::StreamOrdered, self.out(Some(&params.address)), params.bytes)
    }

    pub fn any_node(&mut self, params: Option<&NodeParams>) -> Option<Kind> {
        Some(match params?.view() {
            NodeView::Kernel(params) => self.kernel_node(params),
            NodeView::Copy(params) => Kind::Copy(copy_3d(Some(&params.copy))),
            NodeView::Memset(params) => memset(params),
            NodeView::Host => HOST_FUNCTION,
            NodeView::Child(&graph) => child_graph(graph),
            NodeView::EventWait(&event) => event_wait(event, true),
            NodeView::EventRecord(&event) => event_record(event, true),
            NodeView::Semaphores { waits } => stream_value(0, waits),
            NodeView::Alloc(params) => self.alloc_node(params),
            NodeView::Free(&address) => free(MemoryKind::StreamOrdered, address),
            NodeView::MemoryOperations(params) => self.memory_operations(params.operations, params.count)?,
            NodeView::Conditional(params) => {
                Kind::Conditional(Conditional { bodies: self.array(params.bodies.get(), params.body_count as usize) })
            }
            NodeView::Other => return None,
        })
    }
}
