//! The driver's types, as far as we read them.
//!
//! Enumerations are plain integers: a newer driver may use values that a Rust enum would make undefined behaviour.
//! Handles and addresses are `u64`. The tests check each layout against cudarc's bindings.

use std::cell::Cell;
use std::ffi::c_void;

pub type CuResult = u32;
pub const SUCCESS: CuResult = 0;
pub const INVALID_VALUE: CuResult = 1;
pub const NOT_FOUND: CuResult = 500;
pub const NOT_READY: CuResult = 600;

/// An argument that we pass on and do not look at.
pub type Opaque = *mut c_void;
/// An argument that the driver writes.
pub type Out<'a, T = u64> = Option<&'a Cell<T>>;

/// An array whose length is another argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    /// # Safety
    /// The array is null, or has `count` elements while the result is used.
    pub unsafe fn first<'a>(&self, count: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        if self.0.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(self.0, count) } }
    }
}

/// The two ways to give a kernel its arguments.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelArguments {
    /// The address of each.
    pub separate: *const *const u8,
    /// A list of tags and values that describes one packed buffer.
    pub extra: *const usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelParams {
    pub function: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: KernelArguments,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelParamsV2 {
    pub base: KernelParams,
    /// Used when `base.function` is null.
    pub kernel: u64,
}

#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: u64,
    pub attributes: Array<LaunchAttribute>,
    pub attribute_count: u32,
}

/// The values that we read all start with an event or with a flag.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    pub value: [u64; 8],
}

impl LaunchAttribute {
    pub const PROGRAMMATIC_EVENT: u32 = 7;
    pub const LAUNCH_COMPLETION_EVENT: u32 = 12;
    pub const DEVICE_UPDATABLE: u32 = 13;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyMemory {
    pub memory_type: u32,
    pub host: u64,
    pub device: u64,
    array: u64,
}

#[repr(C)]
pub struct Side2d {
    pub x_bytes: u64,
    pub y: u64,
    pub memory: CopyMemory,
    pub pitch: u64,
}

#[repr(C)]
pub struct Copy2d {
    pub source: Side2d,
    pub destination: Side2d,
    pub width_bytes: u64,
    pub height: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Side3d {
    pub x_bytes: u64,
    pub y: u64,
    pub z: u64,
    level_of_detail: u64,
    pub memory: CopyMemory,
    peer_context: u64,
    pub pitch: u64,
    pub height: u64,
}

/// Between peers too.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Copy3d {
    pub source: Side3d,
    pub destination: Side3d,
    pub width_bytes: u64,
    pub height: u64,
    pub depth: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct BatchOperand {
    pub operand_type: u32,
    pub pointer: u64,
    /// 0 when the rows are packed.
    pub row_length: u64,
    /// 0 when the slices are packed.
    pub slice_rows: u64,
    location: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct BatchCopy3d {
    pub source: BatchOperand,
    pub destination: BatchOperand,
    pub extent: [u64; 3],
    rest: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemsetParams {
    pub destination: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_bytes: u32,
    pub width: u64,
    pub height: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryOperation {
    pub operation: u32,
    /// Of a wait or a write.
    pub address: u64,
    pub reduction_address: u64,
    rest: [u64; 3],
}

#[repr(C)]
pub struct MemoryOperationParams {
    context: u64,
    pub count: u32,
    pub operations: Array<MemoryOperation>,
}

#[repr(C)]
pub struct AllocParams {
    pool_and_access: [u64; 13],
    pub bytes: u64,
    pub address: Cell<u64>,
}

#[repr(C)]
pub struct ConditionalParams {
    handle: u64,
    conditional_type: u32,
    pub body_count: u32,
    pub bodies: Cell<Array<u64>>,
}

#[repr(C)]
pub struct CopyNodeParams {
    flags_and_context: [u64; 2],
    pub copy: Copy3d,
}

#[repr(C)]
pub struct CopyBatchParams {
    pub count: usize,
    /// Destinations, sources and sizes.
    pub columns: [Array<u64>; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct FabricOperand {
    pub operand_type: u32,
    pub pointer: u64,
    location: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct FabricCopy {
    pub source: FabricOperand,
    pub destination: FabricOperand,
    pub bytes: u64,
    flags: u32,
}

#[repr(C)]
pub struct FabricBatchParams {
    pub count: usize,
    pub copies: Array<FabricCopy>,
}

#[repr(C)]
pub struct ChildParams {
    pub graph: u64,
    /// 1 when the graph is moved into the node, and not cloned.
    pub ownership: u32,
}

#[repr(C)]
pub struct InstantiateParams {
    pub flags: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle([u8; 64]);

#[repr(C)]
pub struct ExternalBuffer {
    offset: u64,
    pub bytes: u64,
}

/// `CUgraphNodeParams`, a tagged union.
#[repr(C)]
pub struct NodeParams {
    node_type: u32,
    reserved: [u32; 3],
    union: [Cell<u64>; 29],
}

pub enum NodeView<'a> {
    Kernel(&'a KernelParamsV2),
    Copy(&'a CopyNodeParams),
    Memset(&'a MemsetParams),
    Host,
    CopyBatch(&'a CopyBatchParams),
    FabricBatch(&'a FabricBatchParams),
    Child(&'a ChildParams),
    EventWait(&'a u64),
    EventRecord(&'a u64),
    Semaphores { waits: bool },
    Alloc(&'a AllocParams),
    Free(&'a u64),
    MemoryOperations(&'a MemoryOperationParams),
    Conditional(&'a ConditionalParams),
    Other,
}

impl NodeParams {
    pub fn view(&self) -> NodeView<'_> {
        match self.node_type {
            0 => NodeView::Kernel(self.member()),
            1 => NodeView::Copy(self.member()),
            2 => NodeView::Memset(self.member()),
            3 => NodeView::Host,
            4 => NodeView::Child(self.member()),
            6 => NodeView::EventWait(self.member()),
            7 => NodeView::EventRecord(self.member()),
            8 => NodeView::Semaphores { waits: false },
            9 => NodeView::Semaphores { waits: true },
            10 => NodeView::Alloc(self.member()),
            11 => NodeView::Free(self.member()),
            12 => NodeView::MemoryOperations(self.member()),
            13 => NodeView::Conditional(self.member()),
            14 => NodeView::CopyBatch(self.member()),
            18 => NodeView::FabricBatch(self.member()),
            _ => NodeView::Other,
        }
    }

    fn member<T>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<[u64; 29]>()) };
        // SAFETY: each member fits, is aligned like `u64`, and is valid for any bits.
        unsafe { &*self.union.as_ptr().cast() }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys::*;

    use super::*;

    macro_rules! same_offsets {
        ($($ours:ty = $theirs:ty { $($($field:ident).+ = $their_field:ident),* })*) => {
            $($(assert_eq!(offset_of!($ours, $($field).+), offset_of!($theirs, $their_field), stringify!($their_field));)*)*
        };
    }

    #[test]
    fn layouts_are_the_drivers() {
        same_offsets! {
            KernelParamsV2 = CUDA_KERNEL_NODE_PARAMS_v2_st {
                base.block = blockDimX, base.arguments.separate = kernelParams, base.arguments.extra = extra, kernel = kern
            }
            LaunchConfig = CUlaunchConfig_st { block = blockDimX, stream = hStream, attribute_count = numAttrs }
            LaunchAttribute = CUlaunchAttribute_st { value = value }
            ChildParams = CUDA_CHILD_GRAPH_NODE_PARAMS_st { ownership = ownership }
            Copy2d = CUDA_MEMCPY2D_st {
                source.memory.host = srcHost, destination.memory.device = dstDevice, destination.pitch = dstPitch, height = Height
            }
            Copy3d = CUDA_MEMCPY3D_st { source.memory.memory_type = srcMemoryType, destination.height = dstHeight, depth = Depth }
            Copy3d = CUDA_MEMCPY3D_PEER_st { destination.pitch = dstPitch, depth = Depth }
            BatchCopy3d = CUDA_MEMCPY3D_BATCH_OP_st { destination = dst, extent = extent }
            MemsetParams = CUDA_MEMSET_NODE_PARAMS_st { element_bytes = elementSize, height = height }
            MemoryOperationParams = CUDA_BATCH_MEM_OP_NODE_PARAMS_v2_st { count = count, operations = paramArray }
            AllocParams = CUDA_MEM_ALLOC_NODE_PARAMS_v2_st { bytes = bytesize, address = dptr }
            ConditionalParams = CUDA_CONDITIONAL_NODE_PARAMS { body_count = size, bodies = phGraph_out }
            CopyNodeParams = CUDA_MEMCPY_NODE_PARAMS_st { copy = copyParams }
            NodeParams = CUgraphNodeParams_st { union = __bindgen_anon_1 }
        }
        assert_eq!(size_of::<BatchCopy3d>(), size_of::<CUDA_MEMCPY3D_BATCH_OP_st>());
        assert_eq!(size_of::<LaunchAttribute>(), size_of::<CUlaunchAttribute_st>());
        assert_eq!(size_of::<MemoryOperation>(), size_of::<CUstreamBatchMemOpParams_union>());
    }
}
