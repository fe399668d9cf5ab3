//! cuBLASLt's matrix product: `D = epilogue(alpha * op(A) * op(B) + beta * C)`.
//!
//! Reading its descriptors takes over twenty queries, so a thread remembers the answers by the descriptors' fingerprint.

mod fingerprint;
mod query;

use std::sync::OnceLock;

use graphwatch_protos::trace::library_operand::Role;

use self::fingerprint::Masks;
use super::matrix;
use super::wrap::{Bound, VERSIONS, functions};
use crate::interpose::Foreign;
use crate::record::{ProductLayout, Thread};

static MASKS: [OnceLock<Option<Masks>>; VERSIONS] = [const { OnceLock::new() }; _];

functions! {
    queries [
        c"cublasLtMatmulDescGetAttribute", c"cublasLtMatrixLayoutGetAttribute",
        c"cublasLtMatmulDescInit_internal", c"cublasLtMatrixLayoutInit_internal"
    ];

    cublasLtMatmul = () => (
        handle: u64, descriptor: u64, alpha: *const u8, a: u64, layout_a: u64, b: u64, layout_b: u64, beta: *const u8,
        c: u64, layout_c: u64, d: u64, layout_d: u64, algorithm: u64, workspace: u64, workspace_bytes: u64, stream: u64
    ) |thread, bound, _each| {
        let layouts = [layout_a, layout_b, if c == 0 { 0 } else { layout_c }, layout_d];
        let product = layout_of(thread, bound, descriptor, layouts)?;
        describe(thread, &product, [a, b, c, d], [alpha, beta])?;
        thread.library_call.add(matrix::workspace(workspace, workspace_bytes));
        thread.library_call.finish(false);
        Some(())
    };
}

/// # Safety
/// The descriptors are those of a call of the library that `bound` belongs to.
#[inline]
unsafe fn layout_of(thread: &mut Thread, bound: &Bound, descriptor: u64, layouts: [u64; 4]) -> Option<ProductLayout> {
    let [product_query, layout_query, product_init, layout_init] = bound.queries;
    // SAFETY: these are the functions that the table names.
    let masks = MASKS[bound.slot].get_or_init(|| unsafe { Masks::learn(product_init, layout_init) });
    // SAFETY: the caller's promise.
    let key =
        masks.as_ref().and_then(|masks| Some(unsafe { masks.fingerprint(descriptor, layouts) }? ^ bound.real as u64));
    let known = key.and_then(|key| thread.products.get(key, 0));
    thread.products.prefetch_next();
    known.or_else(|| {
        // SAFETY: as above.
        let product = unsafe { query::product_layout([product_query, layout_query], descriptor, layouts) }?;
        key.inspect(|&key| thread.products.insert(key, product));
        Some(product)
    })
}

/// # Safety
/// The arguments are those of a call that has this layout.
#[inline]
unsafe fn describe(
    thread: &mut Thread,
    product: &ProductLayout,
    addresses: [u64; 4],
    [alpha, beta]: [*const u8; 2],
) -> Option<()> {
    let operand = |index: usize, role| Some(product.extents[index]?.operand(addresses[index], role));
    let (call, output) = (&mut thread.library_call, operand(3, Role::Output)?);
    call.add([operand(0, Role::Input)?, operand(1, Role::Input)?, output]);

    // The modes are: both on the host, two with both on the device, and two with alpha alone on the device.
    let (mode, scalar_bytes) = (product.pointer_mode, product.scalar_bytes.into());
    // SAFETY: in these modes the library is about to read beta from the host, since there is an output to compute.
    let beta_is_zero =
        mode == 3 || (matches!(mode, 0 | 4) && output.span != 0 && unsafe { matrix::is_zero(beta, scalar_bytes) });
    call.add(matrix::at(alpha as u64, Role::Input).filter(|_| mode != 0));
    call.add(matrix::at(beta as u64, Role::Input).filter(|_| matches!(mode, 1 | 2)));
    if !beta_is_zero && addresses[2] != 0 {
        call.add([operand(2, Role::Input)?]);
    }
    call.add(product.further.iter().map_while(|&(address, role)| matrix::at(address, role)));
    Some(())
}
