//! The matrix products of cuBLAS's own interface: `C = alpha * op(A) * op(B) + beta * C`.

use graphwatch_protos::trace::library_operand::Role;

use super::matrix::{self, DataType, Matrix};
use super::wrap::{Bound, Status, functions};
use crate::interpose::Foreign;
use crate::record::Thread;

const NOT_TRANSPOSED: u32 = 0;
const POINTER_MODE_HOST: u32 = 0;

type Scalar = *const u8;

functions! {
    queries [c"cublasGetPointerMode_v2"; _];

    cublasSetWorkspace_v2 = () => (handle: u64, address: u64, bytes: u64) |thread, _bound, _each| {
        thread.library_workspace = [handle, address, bytes];
        None
    };

    cublasSgemm_v2 = DataType::FLOAT, cublasDgemm_v2 = DataType::DOUBLE, cublasHgemm = DataType::HALF,
    cublasCgemm_v2 = DataType::COMPLEX, cublasZgemm_v2 = DataType::DOUBLE_COMPLEX => (
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, lda: i32, b: u64, ldb: i32,
        beta: Scalar, c: u64, ldc: i32
    ) |thread, bound, each| {
        let matrices = [(a, each, lda, 0), (b, each, ldb, 0), (c, each, ldc, 0)];
        describe(thread, bound, handle, shape([op_a, op_b], [m, n, k], 1, matrices), [alpha, beta], each.bytes())
    };

    cublasSgemmStridedBatched = DataType::FLOAT, cublasDgemmStridedBatched = DataType::DOUBLE,
    cublasHgemmStridedBatched = DataType::HALF, cublasCgemmStridedBatched = DataType::COMPLEX,
    cublasZgemmStridedBatched = DataType::DOUBLE_COMPLEX => (
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, lda: i32, stride_a: i64,
        b: u64, ldb: i32, stride_b: i64, beta: Scalar, c: u64, ldc: i32, stride_c: i64, batch: i32
    ) |thread, bound, each| {
        let matrices = [(a, each, lda, stride_a), (b, each, ldb, stride_b), (c, each, ldc, stride_c)];
        describe(thread, bound, handle, shape([op_a, op_b], [m, n, k], batch, matrices), [alpha, beta], each.bytes())
    };

    cublasSgemmEx = DataType::FLOAT => (
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, type_a: DataType, lda: i32,
        b: u64, type_b: DataType, ldb: i32, beta: Scalar, c: u64, type_c: DataType, ldc: i32
    ) |thread, bound, each| {
        let matrices = [(a, type_a, lda, 0), (b, type_b, ldb, 0), (c, type_c, ldc, 0)];
        describe(thread, bound, handle, shape([op_a, op_b], [m, n, k], 1, matrices), [alpha, beta], each.bytes())
    };

    cublasGemmEx = () => (
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Scalar, a: u64, type_a: DataType, lda: i32,
        b: u64, type_b: DataType, ldb: i32, beta: Scalar, c: u64, type_c: DataType, ldc: i32, compute: u32, algorithm: i32
    ) |thread, bound, _each| {
        let matrices = shape([op_a, op_b], [m, n, k], 1, [(a, type_a, lda, 0), (b, type_b, ldb, 0), (c, type_c, ldc, 0)]);
        describe(thread, bound, handle, matrices, [alpha, beta], scalar_bytes(compute, type_c))
    };

    cublasGemmStridedBatchedEx = () => (
        handle: u64, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: Scalar,
        a: u64, type_a: DataType, lda: i32, stride_a: i64, b: u64, type_b: DataType, ldb: i32, stride_b: i64,
        beta: Scalar, c: u64, type_c: DataType, ldc: i32, stride_c: i64, batch: i32, compute: u32, algorithm: i32
    ) |thread, bound, _each| {
        let matrices = [(a, type_a, lda, stride_a), (b, type_b, ldb, stride_b), (c, type_c, ldc, stride_c)];
        let matrices = shape([op_a, op_b], [m, n, k], batch, matrices);
        describe(thread, bound, handle, matrices, [alpha, beta], scalar_bytes(compute, type_c))
    };

    // A vector is a matrix of one row, whose leading dimension is its increment.
    cublasSgemv_v2 = DataType::FLOAT, cublasDgemv_v2 = DataType::DOUBLE => (
        handle: u64, op: u32, m: i32, n: i32, alpha: Scalar, a: u64, lda: i32, x: u64, x_step: i32,
        beta: Scalar, y: u64, y_step: i32
    ) |thread, bound, each| {
        let (op, sizes) = if op == NOT_TRANSPOSED { (1, [1, m, n]) } else { (NOT_TRANSPOSED, [1, n, m]) };
        let matrices = [(x, each, x_step, 0), (a, each, lda, 0), (y, each, y_step, 0)];
        describe(thread, bound, handle, shape([NOT_TRANSPOSED, op], sizes, 1, matrices), [alpha, beta], each.bytes())
    };
}

/// A, B and C, from the address, type, leading dimension and stride of each.
fn shape(ops: [u32; 2], [m, n, k]: [i32; 3], batch: i32, matrices: [(u64, DataType, i32, i64); 3]) -> [Matrix; 3] {
    let stored = |op, rows, columns| if op == NOT_TRANSPOSED { [rows, columns] } else { [columns, rows] };
    let sizes = [stored(ops[0], m, k), stored(ops[1], k, n), [m, n]];
    std::array::from_fn(|index| {
        let (address, data_type, leading_dimension, stride) = matrices[index];
        let ([rows, columns], leading_dimension) = (sizes[index].map(i64::from), leading_dimension.into());
        Matrix { address, data_type, rows, columns, leading_dimension, batch: batch.into(), stride }
    })
}

/// The size of alpha and beta, by the `cublasComputeType_t`; 0 if that is not known.
fn scalar_bytes(compute: u32, output: DataType) -> u64 {
    let real = match compute {
        64 | 65 => 2,
        68 | 69 | 72..=75 | 77 | 78 => 4,
        70 | 71 | 79 => 8,
        _ => 0,
    };
    real * (1 + u64::from(output.is_complex()))
}

/// # Safety
/// The arguments are those of a call of the library that `bound` belongs to.
unsafe fn describe(
    thread: &mut Thread,
    bound: &Bound,
    handle: u64,
    [a, b, c]: [Matrix; 3],
    [alpha, beta]: [Scalar; 2],
    scalar_bytes: u64,
) -> Option<()> {
    type GetPointerMode = unsafe extern "C" fn(u64, &mut u32) -> Status;
    let (output, mut mode) = (c.operand(Role::Output), 0);
    // SAFETY: that is the query's signature, and the program is about to use the same handle.
    let status = unsafe { std::mem::transmute::<usize, GetPointerMode>(bound.queries[0])(handle, &mut mode) };
    if status != 0 || output.span == 0 {
        return None;
    }
    let call = &mut thread.library_call;
    call.add([a.operand(Role::Input), b.operand(Role::Input), output]);
    if mode != POINTER_MODE_HOST {
        call.add([alpha, beta].into_iter().filter_map(|scalar| matrix::at(scalar as u64, Role::Input)));
    }
    // SAFETY: the library is about to read beta from the host, since there is an output to compute.
    if mode != POINTER_MODE_HOST || !unsafe { matrix::is_zero(beta, scalar_bytes) } {
        call.add([c.operand(Role::Input)]);
    }
    let [owner, address, bytes] = thread.library_workspace;
    call.add(matrix::workspace(address, bytes).filter(|_| owner == handle));
    call.finish(owner != handle);
    Some(())
}
