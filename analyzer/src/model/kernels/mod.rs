//! Which of a kernel's pointers it uses, and how.
//!
//! Struct parameters carry stale pointers in bytes that the kernel never reads, and most of those point at live tensors.
//! So every pointer starts out doubtful, and is trusted only on evidence: its family's layout, its type, or its size.

mod aten;
mod families;
mod libraries;
mod pointers;
mod scalars;
mod signature;

use std::hash::BuildHasher;
use std::rc::Rc;

use graphwatch_protos::trace::Arguments;

use self::families::Family;
use self::pointers::Pointer;
pub use self::scalars::Scalar;
use self::signature::ParameterType;
use super::{Access, Definitions, Mode, Operand, Work};

/// What a kernel's name tells.
#[derive(Debug)]
pub struct Kernel {
    /// A text: its name as the driver gives it.
    pub name: u32,
    text: String,
    family: &'static Family,
    types: Vec<ParameterType>,
    pub(super) fills_integers: bool,
    pub exponentiates: bool,
}

impl Kernel {
    pub(super) fn new(name: u32, text: &str) -> Self {
        Self {
            name,
            text: text.to_owned(),
            family: families::of(text),
            types: signature::parameter_types(text),
            exponentiates: text.contains("15exp_kernel_cuda"),
            fills_integers: text.contains("11FillFunctorIlE"),
        }
    }

    /// The part of its name that means something to a user.
    pub fn short_name(&self, definitions: &Definitions) -> String {
        signature::short_name(definitions.text(self.name)).into()
    }

    fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.contains(word))
    }
}

/// What it means for a kernel to be given one buffer as two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// The result does not depend on the buffer: `x - x`, `x / x`.
    Cancels,
    /// `x == x` tests for NaN.
    Tests,
    /// Correct code does it often: `x * x`, `x @ x.T`.
    Natural,
    /// `cat([x, x])`, which correct code does now and then.
    Joins,
    /// Correct code hardly ever does: `x + x`, `maximum(x, x)`.
    Unusual,
}

/// A kernel with its arguments.
#[derive(Debug)]
pub struct Invocation {
    pub kernel: Rc<Kernel>,
    pub arguments: Arguments,
    pub pairing: Pairing,
    pub writes_zeros: bool,
    /// `None` when it has no scalars.
    pub scalar_hash: Option<u64>,
    pub(super) workspace: Option<u64>,
    scalars: Vec<Scalar>,
    operands: Vec<Operand>,
    /// For a multi-tensor kernel: how many operands, from the first, make up each whole column of its lists.
    columns: Option<(usize, usize)>,
}

impl Invocation {
    pub(super) fn new(kernel: Rc<Kernel>, arguments: Arguments) -> Self {
        let mut pointers = pointers::find(&arguments.parameters);
        if !(kernel.family.layout)(&kernel, &arguments, &mut pointers) {
            families::by_signature(&kernel, &arguments, &mut pointers);
        }
        let scalars = scalars::find(&kernel, &arguments);
        Self {
            pairing: pairing(&kernel, &arguments, &pointers, &scalars),
            writes_zeros: matches!(scalars[..], [Scalar::Narrow(0) | Scalar::Wide(0)])
                && kernel.mentions(&["FillFunctor"]),
            scalar_hash: (!scalars.is_empty()).then(|| rustc_hash::FxBuildHasher.hash_one(&scalars)),
            workspace: pointers.iter().find(|pointer| pointer.is_workspace).map(|pointer| pointer.operand.address),
            columns: whole_columns(&kernel, &pointers),
            operands: pointers.iter().map(|pointer| pointer.operand).collect(),
            scalars,
            kernel,
            arguments,
        }
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.scalars.iter().copied()
    }

    /// Its graded pointers. `bytes_at` gives the size of the allocation at an address.
    pub fn operands(&self, bytes_at: impl Fn(u64) -> Option<u64>) -> impl Iterator<Item = Operand> {
        let believed = self.columns.map_or(0, |(lists, columns)| lists * self.columns_in_use(lists, columns, bytes_at));
        let believe = move |(position, operand): (usize, &Operand)| Operand {
            trusted: operand.trusted || position < believed,
            ..*operand
        };
        self.operands.iter().enumerate().map(believe)
    }

    /// Each block of a multi-tensor kernel works on one chunk of one tensor. A tensor has no more chunks than its
    /// allocation has room for, so a column is in use if the ones before it cannot account for the grid.
    fn columns_in_use(&self, lists: usize, columns: usize, bytes_at: impl Fn(u64) -> Option<u64>) -> usize {
        let mut blocks_left = self.arguments.grid.first().map_or(0, |&blocks| u64::from(blocks));
        let element_bytes = if self.kernel.mentions(&["FunctorIf", "FunctorId"]) { 4 } else { 1 };
        let in_use = self.operands.chunks(lists).take(columns).take_while(|column| {
            let Some(bytes) = bytes_at(column[0].address).filter(|_| blocks_left > 0) else { return false };
            blocks_left = blocks_left.saturating_sub((bytes / element_bytes).div_ceil(aten::CHUNK_ELEMENTS));
            true
        });
        in_use.count()
    }
}

fn whole_columns(kernel: &Kernel, pointers: &[Pointer]) -> Option<(usize, usize)> {
    let (lists, room) = aten::tensor_lists(&kernel.text).filter(|_| kernel.mentions(&["multi_tensor_apply_kernel"]))?;
    let is_whole = |(column, pointers): &(usize, &[Pointer])| {
        pointers
            .iter()
            .enumerate()
            .all(|(list, pointer)| pointer.parameter == 0 && pointer.offset == 8 * (list * room + column))
    };
    Some((lists, pointers.chunks_exact(lists).enumerate().take_while(is_whole).count()))
}

fn pairing(kernel: &Kernel, arguments: &Arguments, pointers: &[Pointer], scalars: &[Scalar]) -> Pairing {
    let inputs: Vec<_> =
        pointers.iter().filter(|pointer| pointer.operand.trusted && pointer.operand.mode == Mode::Read).collect();
    // Equal addresses mean equal operands only where the strides are equal too.
    let (is_contiguous, is_cupy) =
        (kernel.family.scalars == families::Scalars::InFunctor, kernel.text.starts_with("cupy_"));
    let same_operands = matches!(inputs[..], [first, second] if first.operand == second.operand
        && (is_contiguous || (is_cupy && arguments.parameters[first.parameter] == arguments.parameters[second.parameter])));
    let subtracts = kernel.mentions(&["CUDAFunctor_add"]) && scalars.iter().any(|scalar| scalar.is_minus_one());
    let cancelling = [
        "DivFunctor",
        "mse_kernel",
        "smooth_l1_kernel",
        "huber_kernel",
        "lerp_scalar_kernel",
        "cupy_subtract",
        "cupy_true_divide",
    ];
    if same_operands && (subtracts || kernel.mentions(&cancelling)) {
        Pairing::Cancels
    } else if kernel.mentions(&["CompareEqFunctor", "cupy_equal", "cupy_not_equal"]) {
        Pairing::Tests
    } else if kernel.mentions(&["CatArrayBatchedCopy"]) {
        Pairing::Joins
    } else if same_operands && !kernel.mentions(&["MulFunctor", "cupy_multiply"]) {
        Pairing::Unusual
    } else {
        Pairing::Natural
    }
}

/// Sharpens the grades with what the allocations tell.
pub(super) fn refine(work: &mut Work) {
    if let Some(workspace) = work.action.invocation().and_then(|invocation| invocation.workspace) {
        let scratch =
            work.accesses.iter().filter(|access| access.operand.address == workspace && access.buffer.is_one_value());
        scratch.for_each(|access| access.buffer.internal.set(true));
        work.accesses.retain(|access| access.operand.trusted || !access.buffer.is_internal());
    }
    for position in 0..work.accesses.len() {
        let Access { operand, buffer } = &work.accesses[position];
        if buffer.touched.get() || buffer.is_foreign() || operand.mode == Mode::Read {
            continue;
        }
        // The first to be given a fresh allocation must be its writer, and has nothing there to read. Even a doubtful
        // pointer is no leftover if it is to the start of a buffer that the same call has only just allocated.
        let made_for_it = work.call.stack.python != 0 && buffer.allocated.stack.python == work.call.stack.python;
        if operand.trusted || (made_for_it && operand.address == buffer.address) {
            buffer.touched.set(true);
            let address = operand.address;
            for same in work.accesses.iter_mut().filter(|access| access.operand.address == address) {
                (same.operand.trusted, same.operand.mode) = (true, Mode::Write);
            }
        }
    }
    work.trusted().for_each(|access| access.buffer.touched.set(true));
}
