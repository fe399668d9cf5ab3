//! The layouts of ATen's generic kernels, whose structs are mostly uninitialized space for more dimensions and tensors.

use graphwatch_protos::trace::Arguments;

use super::Kernel;
use super::pointers::Pointer;
use crate::knowledge::Mode;

fn output_first(position: usize) -> Mode {
    if position == 0 { Mode::Write } else { Mode::Read }
}

/// `(int n, functor, std::array<char*, N>, ...)`.
pub fn contiguous(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    array_at(2, arguments, pointers)
}

/// A kernel that ATen compiled at run time: `(int n, Array<char*, N>, ...)`.
pub fn jitted(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    array_at(1, arguments, pointers)
}

fn array_at(parameter: usize, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    if arguments.parameters.len() <= parameter {
        return false;
    }
    pointers.retain(|pointer| pointer.parameter <= parameter);
    pointers
        .iter_mut()
        .filter(|pointer| pointer.parameter == parameter)
        .for_each(|pointer| pointer.trust(output_first(pointer.offset)));
    true
}

/// `OffsetCalculator<N>`: a count of dimensions, then a divider and N strides for each of 25.
fn offset_calculator_bytes(operands: usize) -> usize {
    (4 + 25 * (12 + 4 * operands)).next_multiple_of(8)
}

/// `(int n, lambda)`, where the lambda holds an `OffsetCalculator<N>`, the N addresses and a functor.
pub fn strided(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    let [_, lambda] = arguments.parameters.as_slice() else { return false };
    let fits = |operands: &usize| offset_calculator_bytes(*operands) + 8 * operands < lambda.size as usize;
    let Some(operands) = (1..=8).rev().find(fits) else { return false };
    let start = offset_calculator_bytes(operands);
    let data = start..start + 8 * operands;
    if pointers.iter().filter(|pointer| data.contains(&pointer.offset)).count() != operands {
        return false;
    }
    pointers.retain(|pointer| pointer.offset >= start);
    pointers
        .iter_mut()
        .filter(|pointer| data.contains(&pointer.offset))
        .for_each(|pointer| pointer.trust(output_first(pointer.offset - start)));
    true
}

/// `(long n, lambda)`: an `OffsetCalculator`, the tensor that is written in part or whole, then sources and indices.
pub fn indexed(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    let [_, lambda] = arguments.parameters.as_slice() else { return false };
    let start = offset_calculator_bytes(if lambda.size as usize > offset_calculator_bytes(3) { 3 } else { 2 });
    if pointers.iter().all(|pointer| pointer.offset != start) {
        return false;
    }
    pointers.retain(|pointer| (start..start + 48).contains(&pointer.offset));
    pointers
        .iter_mut()
        .for_each(|pointer| pointer.trust(if pointer.offset == start { Mode::Update } else { Mode::Read }));
    true
}

/// `ReduceOp` ends with `src, dst[2], acc_buf, cta_buf, semaphores` and 16 bytes of scalars.
pub fn reduce(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    let [operation] = arguments.parameters.as_slice() else { return false };
    let Some(source) = (operation.size as usize).checked_sub(64) else { return false };
    if [source, source + 8].iter().any(|&offset| pointers.iter().all(|pointer| pointer.offset != offset)) {
        return false;
    }
    pointers.retain(|pointer| (source..source + 48).contains(&pointer.offset));
    pointers
        .iter_mut()
        .for_each(|pointer| pointer.trust(if pointer.offset == source { Mode::Read } else { Mode::Write }));
    true
}

/// `(output, metadata, ...)`. The metadata begins with the inputs' addresses, and the grid has a row for each.
pub fn cat(_: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    let Some(&inputs) = arguments.grid.get(1) else { return false };
    pointers
        .retain(|pointer| pointer.parameter == 0 || (pointer.parameter == 1 && pointer.offset / 8 < inputs as usize));
    pointers.iter_mut().for_each(|pointer| pointer.trust(output_first(pointer.parameter)));
    true
}

/// The elements that one block of a multi-tensor kernel works on.
pub const CHUNK_ELEMENTS: u64 = 65536;

/// The lists of tensors in a multi-tensor kernel's metadata.
#[derive(Debug)]
pub struct TensorLists {
    /// One for each list.
    pub modes: Vec<Mode>,
    has_scalars: bool,
}

/// The limit on a kernel's parameters before CUDA 12.1.
const SMALL_PARAMETER_LIMIT: u32 = 4096;

impl TensorLists {
    pub fn of(name: &str) -> Option<Self> {
        let (before, after) = name.split_once("MetadataI")?;
        let lists: usize = after.split_once("Li")?.1.get(..1)?.parse().ok()?;
        let modes = (0..lists).map(|list| list_mode(name, list, lists)).collect();
        (1..=5).contains(&lists).then(|| Self { modes, has_scalars: before.ends_with("ScalarList") })
    }

    /// How many tensors a list can hold. CUDA 13 builds of PyTorch 2.12 and later have seven times the room, and only
    /// the metadata's size tells which build this is.
    pub fn room(&self, arguments: &Arguments) -> usize {
        let rooms = if self.has_scalars { [96, 64, 48, 36, 30] } else { [110, 64, 48, 36, 30] };
        let is_large = arguments.parameters.first().is_some_and(|metadata| metadata.size > 2 * SMALL_PARAMETER_LIMIT);
        rooms[self.modes.len() - 1] * if is_large { 7 } else { 1 }
    }
}

/// `(metadata, functor, ...)`. The metadata begins with `addresses[lists][room]`, of which an unknown number of columns is
/// in use. They are put in column order and left doubtful; `Invocation::columns` settles how many to believe.
pub fn multi_tensor(kernel: &Kernel, arguments: &Arguments, pointers: &mut Vec<Pointer>) -> bool {
    let (Some(lists), Some(&blocks)) = (&kernel.hints.tensor_lists, arguments.grid.first()) else { return false };
    let (modes, room) = (&lists.modes, lists.room(arguments));
    let in_lists = |pointer: &Pointer| pointer.parameter == 0 && pointer.offset / 8 < modes.len() * room;
    // Every tensor takes at least one block.
    pointers
        .retain(|pointer| pointer.parameter > 0 || (in_lists(pointer) && pointer.offset / 8 % room < blocks as usize));
    pointers.sort_by_cached_key(|pointer| (!in_lists(pointer), pointer.offset / 8 % room));
    for pointer in pointers.iter_mut() {
        if in_lists(pointer) {
            pointer.operand.mode = modes[pointer.offset / 8 / room];
        } else if pointer.parameter > 1 && arguments.parameters[pointer.parameter].size == 8 {
            pointer.trust(Mode::Unknown);
        }
    }
    true
}

/// A foreach functor's template arguments end with its depth, the number of lists that it reads, and the list that it writes.
fn list_mode(name: &str, list: usize, lists: usize) -> Mode {
    if name.contains("FusedOptimizer") || name.contains("FusedSgd") {
        // Parameters, gradients, then the optimizer's state. Gradients are written only to unscale them.
        return if list == 1 { Mode::Read } else { Mode::Update };
    }
    let digit = |text: &str| text.strip_prefix("Li")?.get(..1)?.parse::<usize>().ok();
    let functor = name.split_once("Functor").map_or("", |(_, functor)| functor);
    let counts = functor.match_indices(&format!("Li{lists}E")).find_map(|(at, depth)| {
        let rest = &functor[at + depth.len()..];
        Some((digit(rest)?, digit(rest.get(4..)?)?))
    });
    match counts {
        _ if name.contains("LpNormFunctor") || name.contains("LpMaxFunctor") => Mode::Read,
        Some((read, written)) if list == written => {
            if list < read {
                Mode::Update
            } else {
                Mode::Write
            }
        }
        Some(_) => Mode::Read,
        None => Mode::Unknown,
    }
}
