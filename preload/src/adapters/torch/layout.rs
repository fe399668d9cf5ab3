//! The fields of PyTorch's C++ objects that the adapters read. tests/pytorch/check_wheels.py confirms them.

/// `c10::DeviceType::CUDA`.
pub const DEVICE_CUDA: u8 = 1;

/// `TensorImpl::storage_`.
pub const TENSOR_STORAGE: usize = 16;
/// `StorageImpl::data_ptr_`.
pub const STORAGE_DATA: usize = 16;
/// `HostBlock::size_`, which `ptr_` follows.
pub const HOST_BLOCK_SIZE: usize = size_of::<libc::pthread_mutex_t>();

/// Places in a virtual table, which starts with the two destructors.
pub const SLOT_DELETE: usize = 1;
pub const SLOT_RELEASE_RESOURCES: usize = 2;
pub const SLOT_ALLOCATE: usize = 2;
/// The words of a virtual table that lie before the address which objects hold.
pub const TABLE_HEADER: usize = 2;

/// `TensorImpl::pyobj_slot_.pyobj_`, whose low bit some releases use as a flag.
pub fn tensor_python_object(minor: u32) -> usize {
    if minor < 13 { 56 } else { 48 }
}

/// `c10::DataPtr`.
#[repr(C)]
pub struct DataPointer {
    pub data: usize,
    pub deleter: Option<Deleter>,
    pub context: usize,
    pub device_type: u8,
    pub device_index: i8,
}

pub type Deleter = unsafe extern "C-unwind" fn(context: usize);
