//! Describes work in the same way whether it is given to a stream or to a graph node.

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{
    Alloc, ChildGraph, ChildGraphHandle, Conditional, EventRecord, EventWait, Fill, Free, HostFunction, MemoryKind,
    NodeUpdatableOnDevice, StreamValue,
};

use super::abi::*;
use super::call::Done;
use super::copies::{copy_3d, shape};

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

pub fn updatable_on_device(node: u64) -> Kind {
    Kind::NodeUpdatableOnDevice(NodeUpdatableOnDevice { node })
}

pub const HOST_FUNCTION: Kind = Kind::HostFunction(HostFunction {});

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
    /// # Safety
    /// The arguments are the call's own, and each array has the length that is given with it.
    pub unsafe fn memory_operations(&mut self, operations: Array<MemoryOperation>, count: u32) -> Option<Kind> {
        // SAFETY: the caller's promise.
        let operations = unsafe { self.array(operations, count as usize) };
        self.batch(operations.iter().filter_map(|operation| match operation.operation {
            1 | 4 => Some(stream_value(operation.address, true)),
            2 | 5 => Some(stream_value(operation.address, false)),
            8 => Some(stream_value(operation.reduction_address, false)),
            _ => None,
        }))
    }

    /// # Safety
    /// `params` is the call's own argument.
    pub unsafe fn kernel_node(&mut self, params: &KernelParamsV2) -> Kind {
        let function = if params.base.function == 0 { params.kernel } else { params.base.function };
        // SAFETY: the caller's promise.
        unsafe { self.launch(&KernelParams { function, ..params.base }) }
    }

    pub fn alloc_node(&self, params: &AllocParams) -> Kind {
        crate::cupti::note_memory_node();
        alloc(MemoryKind::StreamOrdered, self.out(Some(&params.address)), params.bytes)
    }

    fn child_node(&mut self, &ChildParams { graph, ownership }: &ChildParams) -> Kind {
        const MOVED: u32 = 1;
        if ownership == MOVED {
            let node = self.event.node.as_ref().map_or(0, |node| node.handle);
            self.then(Kind::ChildGraphHandle(ChildGraphHandle { node, graph }));
        }
        child_graph(graph)
    }

    /// Records what a launch's attributes do besides launching.
    ///
    /// # Safety
    /// `config` is the call's own argument.
    #[inline]
    pub unsafe fn launch_attributes(&mut self, config: &LaunchConfig) {
        for index in 0..config.attribute_count as usize {
            // SAFETY: the caller's promise.
            let Some(attribute) = (unsafe { self.element(config.attributes, index) }) else { return };
            match attribute.id {
                LaunchAttribute::PROGRAMMATIC_EVENT | LaunchAttribute::LAUNCH_COMPLETION_EVENT => {
                    self.then(event_record(attribute.value[0], false));
                }
                LaunchAttribute::DEVICE_UPDATABLE if attribute.value[0] as u32 != 0 => {
                    self.then(updatable_on_device(0))
                }
                _ => {}
            }
        }
    }

    /// # Safety
    /// `params` is the call's own argument.
    pub unsafe fn any_node(&mut self, params: Option<&NodeParams>) -> Option<Kind> {
        // SAFETY: the caller's promise.
        Some(unsafe {
            match params?.view() {
                NodeView::Kernel(params) => self.kernel_node(params),
                NodeView::Copy(params) => self.copies(copy_3d(Some(&params.copy)))?,
                NodeView::CopyBatch(params) => self.copy_batch(params.columns, params.count)?,
                NodeView::FabricBatch(params) => self.fabric_batch(params.copies, params.count)?,
                NodeView::Memset(params) => memset(params),
                NodeView::Host => HOST_FUNCTION,
                NodeView::Child(params) => self.child_node(params),
                NodeView::EventWait(&event) => event_wait(event, true),
                NodeView::EventRecord(&event) => event_record(event, true),
                NodeView::Semaphores { waits } => stream_value(0, waits),
                NodeView::Alloc(params) => self.alloc_node(params),
                NodeView::Free(&address) => free(MemoryKind::StreamOrdered, address),
                NodeView::MemoryOperations(params) => self.memory_operations(params.operations, params.count)?,
                NodeView::Conditional(params) => Kind::Conditional(Conditional {
                    bodies: self.array(params.bodies.get(), params.body_count as usize),
                }),
                NodeView::Other => return None,
            }
        })
    }
}
