//! Reads a product's descriptors through the library's own queries.

use graphwatch_protos::trace::library_operand::Role;

use crate::cublas::matrix::{DataType, Matrix};
use crate::cublas::wrap::Status;
use crate::record::ProductLayout;

/// `cublasLtMatrixLayoutAttribute_t`.
mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING_DIMENSION: u32 = 4;
    pub const BATCH_COUNT: u32 = 5;
    pub const BATCH_STRIDE: u32 = 6;
    pub const BATCH_MODE: u32 = 8;
}

/// `cublasLtMatmulDescAttributes_t`.
mod product {
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const AUXILIARY: u32 = 11;
    /// The scales of A, B, C, D and the auxiliary output.
    pub const SCALES: [u32; 5] = [17, 18, 19, 20, 23];
    /// The greatest values of D and of the auxiliary output, and D's computed scales.
    pub const SCALE_OUTPUTS: [u32; 3] = [21, 24, 36];
}

/// Bits of `cublasLtEpilogue_t`.
mod epilogue {
    pub const READS_BIAS: u32 = 4;
    pub const WRITES_BIAS_GRADIENT: u32 = 16 | 256 | 512;
    pub const HAS_AUXILIARY: u32 = 128;
    pub const IS_BACKWARD: u32 = 8 | 64;
}

/// A descriptor, with the function that reads its attributes.
struct Descriptor {
    query: unsafe extern "C" fn(u64, u32, *mut u8, usize, &mut usize) -> Status,
    handle: u64,
}

impl Descriptor {
    /// # Safety
    /// `query` is the function for this kind of descriptor, and the program is about to pass `handle` as one.
    unsafe fn new(query: usize, handle: u64) -> Option<Self> {
        type Query = unsafe extern "C" fn(u64, u32, *mut u8, usize, &mut usize) -> Status;
        // SAFETY: the caller's promise.
        (handle != 0).then(|| Self { query: unsafe { std::mem::transmute::<usize, Query>(query) }, handle })
    }

    /// `T` is an integer, or wraps one.
    fn get<T: Default>(&self, attribute: u32) -> Option<T> {
        let mut value = T::default();
        // SAFETY: the promise made to `new`. The library writes no more than the size that it is given.
        let status = unsafe { (self.query)(self.handle, attribute, (&raw mut value).cast(), size_of::<T>(), &mut 0) };
        (status == 0).then_some(value)
    }

    /// `None` for an array of pointers, which is no matrix.
    fn matrix(&self) -> Option<Matrix> {
        let (rows, columns) = (self.get(layout::ROWS)?, self.get(layout::COLUMNS)?);
        let (rows, columns) = match self.get::<u32>(layout::ORDER)? {
            0 => (rows, columns),
            1 => (columns, rows),
            // A tiled order, whose extent stays unknown.
            _ => (0, 0),
        };
        let batch = self.get::<i32>(layout::BATCH_COUNT)?.into();
        if batch > 1 && self.get::<u32>(layout::BATCH_MODE).unwrap_or(0) != 0 {
            return None;
        }
        let stride = if batch > 1 { self.get(layout::BATCH_STRIDE)? } else { 0 };
        let (data_type, leading_dimension) = (self.get(layout::TYPE)?, self.get(layout::LEADING_DIMENSION)?);
        Some(Matrix { address: 0, data_type, rows, columns, leading_dimension, batch, stride })
    }
}

/// # Safety
/// The descriptors are those of a call of the library that has these two queries. C's may be null.
#[cold]
pub unsafe fn product_layout(
    [product_query, layout_query]: [usize; 2],
    descriptor: u64,
    layouts: [u64; 4],
) -> Option<ProductLayout> {
    // SAFETY: the caller's promise.
    let descriptor = unsafe { Descriptor::new(product_query, descriptor) }?;
    // SAFETY: as above.
    let matrices = layouts.map(|layout| unsafe { Descriptor::new(layout_query, layout) }?.matrix());
    let mut product = ProductLayout {
        extents: matrices.map(|matrix| matrix.map(|matrix| matrix.extent())),
        pointer_mode: descriptor.get(product::POINTER_MODE)?,
        scalar_bytes: descriptor.get::<DataType>(product::SCALE_TYPE)?.bytes() as u8,
        further: [(0, Role::Input); _],
    };

    let flags = descriptor.get::<u32>(product::EPILOGUE)?;
    let mut vacant = product.further.iter_mut();
    let mut add = |attribute, role| {
        if let Some(address) = descriptor.get(attribute).filter(|&address| address != 0)
            && let Some(place) = vacant.next()
        {
            *place = (address, role);
        }
    };
    if flags & (epilogue::READS_BIAS | epilogue::WRITES_BIAS_GRADIENT) != 0 {
        add(product::BIAS, if flags & epilogue::READS_BIAS != 0 { Role::Input } else { Role::Output });
    }
    if flags & epilogue::HAS_AUXILIARY != 0 {
        add(product::AUXILIARY, if flags & epilogue::IS_BACKWARD != 0 { Role::Input } else { Role::Output });
    }
    // Only narrow types are scaled.
    if matrices[0]?.data_type.bytes() <= 1 {
        product::SCALES.into_iter().for_each(|attribute| add(attribute, Role::Input));
        product::SCALE_OUTPUTS.into_iter().for_each(|attribute| add(attribute, Role::Output));
    }
    Some(product)
}
