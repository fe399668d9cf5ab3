//! The table of kernel families whose parameter layouts we know, and what can be said of any other kernel.

use graphwatch_protos::trace::Arguments;

use super::pointers::Pointer;
use super::signature::ParameterType;
use super::{Kernel, aten};
use crate::model::Mode;

/// Grades a launch's pointers: trusts those that the kernel uses, and removes those that it cannot.
/// Returns false if the layout is not the one expected; the pointers must then be left as they were.
pub type Layout = fn(&Kernel, &Arguments, &mut Vec<Pointer>) -> bool;

/// Which parameters are numbers that a user chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalars {
    /// Sizes and strides, at most.
    None,
    /// The end of the functor, which is the second parameter.
    InFunctor,
    /// Every parameter of 4 or 8 bytes that is no pointer.
    Plain,
}

#[derive(Debug)]
pub struct Family {
    /// The first family with one of these in a kernel's name takes it.
    markers: &'static [&'static str],
    pub layout: Layout,
    pub scalars: Scalars,
}

const fn family(markers: &'static [&'static str], layout: Layout, scalars: Scalars) -> Family {
    Family { markers, layout, scalars }
}

const FAMILIES: &[Family] = &[
    family(
        &["vectorized_elementwise_kernel", "unrolled_elementwise_kernelI", "vectorized_templated_elementwise"],
        aten::contiguous,
        Scalars::InFunctor,
    ),
    family(&["2at6native18elementwise_kernel"], aten::strided, Scalars::None),
    family(&["2at6native13reduce_kernel"], aten::reduce, Scalars::None),
    family(&["CatArrayBatchedCopy"], aten::cat, Scalars::None),
    family(&["multi_tensor_apply_kernel"], aten::multi_tensor, Scalars::Plain),
    family(&["2at6native", "2at4cuda"], by_signature, Scalars::None),
    family(&["cupy_"], cupy, Scalars::Plain),
    family(&["nccl"], doubt_all, Scalars::None),
];

const UNKNOWN: Family = family(&[], by_signature, Scalars::Plain);

pub fn of(name: &str) -> &'static Family {
    FAMILIES.iter().find(|family| family.markers.iter().any(|marker| name.contains(marker))).unwrap_or(&UNKNOWN)
}

/// General evidence, which also covers Triton's kernels and Warp's arrays: a parameter that is a pointer, or a small struct
/// or tensor view that begins with one, can be believed. The rest of a struct may be leftovers.
pub fn by_signature(kernel: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    use ParameterType::*;
    let types = if kernel.types.len() == arguments.parameters.len() { kernel.types.as_slice() } else { &[] };
    // Where the author marks inputs const, the others are outputs, though they may be read as well.
    let marks_const = types.iter().any(|each| matches!(each, ConstPointer | TensorView { constant: true }));
    let mutable = if marks_const { Mode::Update } else { Mode::Unknown };
    pointers.retain(|pointer| types.get(pointer.parameter) != Some(&Float));
    for pointer in pointers.iter_mut().filter(|pointer| pointer.offset == 0 && !arguments.layout_unknown) {
        match types.get(pointer.parameter) {
            Some(ConstPointer | TensorView { constant: true }) => pointer.trust(Mode::Read),
            Some(Pointer | TensorView { constant: false }) => pointer.trust(mutable),
            Some(Integer) => {}
            _ if !arguments.parameters[pointer.parameter].value.is_empty() => pointer.trust(Mode::Unknown),
            _ => {}
        }
    }
    true
}

/// A ufunc, which is named like `cupy_add__float32_float32_float32`, takes its inputs and then its output.
fn cupy(kernel: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    pointers.retain(|pointer| pointer.offset == 0);
    let last = pointers.len().saturating_sub(1);
    let is_ufunc = kernel.text.contains("__") && !arguments.layout_unknown;
    for (position, pointer) in pointers.iter_mut().enumerate() {
        pointer.trust(match position == last {
            _ if !is_ufunc => Mode::Unknown,
            true => Mode::Write,
            false => Mode::Read,
        });
    }
    true
}

fn doubt_all(_: &Kernel, _: &Arguments, _: &mut Vec<Pointer>) -> bool {
    true
}
