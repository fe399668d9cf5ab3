//! cuBLASLt's matrix product: `D = epilogue(alpha * op(A) * op(B) + beta * C)`.

use graphwatch_protos::trace::library_operand::Role;

use super::matrix::{self, DataType, Matrix};
use super::wrap::{Bound, Status, functions};
use crate::interpose::Foreign;
use crate::record::RawCall;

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

functions! {
    queries [c"cublasLtMatmulDescGetAttribute", c"cublasLtMatrixLayoutGetAttribute"];

    cublasLtMatmul = () => (
        handle: u64, descriptor: u64, alpha: *const u8, a: u64, layout_a: u64, b: u64, layout_b: u64, beta: *const u8,
        c: u64, layout_c: u64, d: u64, layout_d: u64, algorithm: u64, workspace: u64, workspace_bytes: u64, stream: u64
    ) |thread, bound, _each| {
        let matrices = [(a, layout_a), (b, layout_b), (c, layout_c), (d, layout_d)];
        let call = &mut thread.library_call;
        describe(call, bound, descriptor, matrices, [alpha, beta])?;
        call.add(matrix::workspace(workspace, workspace_bytes));
        call.finish(false);
        Some(())
    };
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
    fn matrix(&self, address: u64) -> Option<Matrix> {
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
        Some(Matrix { address, data_type, rows, columns, leading_dimension, batch, stride })
    }
}

/// # Safety
/// The arguments are those of a call of the library that `bound` belongs to.
unsafe fn describe(
    call: &mut RawCall,
    bound: &Bound,
    descriptor: u64,
    [a, b, c, d]: [(u64, u64); 4],
    [alpha, beta]: [*const u8; 2],
) -> Option<()> {
    // SAFETY: the caller's promise.
    let descriptor = unsafe { Descriptor::new(bound.queries[0], descriptor) }?;
    // SAFETY: as above.
    let matrix = |(address, layout)| unsafe { Descriptor::new(bound.queries[1], layout) }?.matrix(address);
    let (a, output) = (matrix(a)?, matrix(d)?.operand(Role::Output));
    call.add([a.operand(Role::Input), matrix(b)?.operand(Role::Input), output]);

    // The modes are: both on the host, two with both on the device, and two with alpha alone on the device.
    let mode = descriptor.get::<u32>(product::POINTER_MODE)?;
    let scale_bytes = descriptor.get::<DataType>(product::SCALE_TYPE)?.bytes();
    // SAFETY: in these modes the library is about to read beta from the host, since there is an output to compute.
    let beta_is_zero =
        mode == 3 || (matches!(mode, 0 | 4) && output.span != 0 && unsafe { matrix::is_zero(beta, scale_bytes) });
    call.add(matrix::at(alpha as u64, Role::Input).filter(|_| mode != 0));
    call.add(matrix::at(beta as u64, Role::Input).filter(|_| matches!(mode, 1 | 2)));
    if !beta_is_zero && c.0 != 0 {
        call.add([matrix(c)?.operand(Role::Input)]);
    }

    let flags = descriptor.get::<u32>(product::EPILOGUE)?;
    let mut add = |attribute, role| call.add(descriptor.get(attribute).and_then(|at| matrix::at(at, role)));
    if flags & (epilogue::READS_BIAS | epilogue::WRITES_BIAS_GRADIENT) != 0 {
        add(product::BIAS, if flags & epilogue::READS_BIAS != 0 { Role::Input } else { Role::Output });
    }
    if flags & epilogue::HAS_AUXILIARY != 0 {
        add(product::AUXILIARY, if flags & epilogue::IS_BACKWARD != 0 { Role::Input } else { Role::Output });
    }
    // Only narrow types are scaled.
    if a.data_type.bytes() <= 1 {
        product::SCALES.into_iter().for_each(|attribute| add(attribute, Role::Input));
        product::SCALE_OUTPUTS.into_iter().for_each(|attribute| add(attribute, Role::Output));
    }
    Some(())
}
