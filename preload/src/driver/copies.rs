//! Describes copies of every shape as ranges and as rows at a fixed pitch.

use graphwatch_protos::trace::Copy;
use graphwatch_protos::trace::copy::Space;
use graphwatch_protos::trace::event::Kind;

use super::abi::{
    Array, BatchCopy3d, BatchOperand, Copy2d, Copy3d, CopyMemory, FabricCopy, FabricOperand, Side2d, Side3d,
};
use super::call::Done;

/// A 3D copy is written as at most this many 2D copies. Of one that needs more, the middle is left out.
const MAX_PLANES: u64 = 256;
/// The type of a batch's operand that is an address.
const POINTER_OPERAND: u32 = 1;

/// One end of a copy. Nothing here has been checked if the call failed, so sums wrap.
#[derive(Clone, std::marker::Copy)]
pub struct End {
    space: Space,
    address: u64,
    pitch: u64,
    /// The rows from the start of one slice to the next; 0 when the slices are packed.
    slice_rows: u64,
}

pub const ARRAY: End = End { space: Space::Array, address: 0, pitch: 0, slice_rows: 0 };

pub fn host(address: u64) -> End {
    End { space: Space::Host, address, ..ARRAY }
}

pub fn device(address: u64) -> End {
    End { space: Space::Device, address, ..ARRAY }
}

pub fn unified(address: u64) -> End {
    End { space: Space::Unified, address, ..ARRAY }
}

impl End {
    fn pitched(memory: CopyMemory, x_bytes: u64, row: u64, pitch: u64) -> Self {
        let base = match memory.memory_type {
            1 => host(memory.host),
            2 => device(memory.device),
            3 => return ARRAY,
            _ => unified(memory.device),
        };
        Self { address: base.address.wrapping_add(x_bytes), pitch, ..base }.rows_on(row)
    }

    fn rows_on(self, rows: u64) -> Self {
        Self { address: self.address.wrapping_add(rows.wrapping_mul(self.pitch)), ..self }
    }
}

/// Bytes in a row, and the count of rows. One row is written as a plain range.
pub fn shape(bytes: u64, rows: u64) -> (u64, u64) {
    if rows <= 1 { (bytes * rows, 0) } else { (bytes, rows) }
}

fn copy_rows(destination: End, source: End, bytes: u64, rows: u64) -> Copy {
    let (bytes, rows) = shape(bytes, rows);
    let pitch = |end: End| if rows == 0 { 0 } else { end.pitch };
    Copy {
        destination: destination.address,
        source: source.address,
        bytes,
        destination_space: destination.space.into(),
        source_space: source.space.into(),
        blocking: false,
        rows,
        destination_pitch: pitch(destination),
        source_pitch: pitch(source),
    }
}

/// Slices with gaps between them are not rows at one pitch. They are written slice by slice, or, if that takes fewer
/// copies, as the first row of every slice, then the second, and so on.
fn copy_volume(destination: End, source: End, [width, height, depth]: [u64; 3]) -> Vec<Copy> {
    let ends = [destination, source].map(|end| End { slice_rows: end.slice_rows.max(height), ..end });
    if depth <= 1 || height == 0 || ends.iter().all(|end| end.slice_rows == height) {
        return vec![copy_rows(destination, source, width, height.wrapping_mul(depth))];
    }
    let plane = |index: u64| {
        let [destination, source] = ends.map(|end| match height < depth {
            true => End { pitch: end.pitch.wrapping_mul(end.slice_rows), ..end.rows_on(index) },
            false => end.rows_on(index.wrapping_mul(end.slice_rows)),
        });
        copy_rows(destination, source, width, height.max(depth))
    };
    let planes = height.min(depth);
    (0..planes.min(MAX_PLANES) - 1).chain([planes - 1]).map(plane).collect()
}

pub fn copy(destination: End, source: End, bytes: u64) -> Copy {
    copy_rows(destination, source, bytes, 1)
}

pub fn copy_2d(params: Option<&Copy2d>) -> Copy {
    let end = |side: &Side2d| End::pitched(side.memory, side.x_bytes, side.y, side.pitch);
    params.map_or_else(Copy::default, |it| copy_rows(end(&it.destination), end(&it.source), it.width_bytes, it.height))
}

pub fn copy_3d(params: Option<&Copy3d>) -> Vec<Copy> {
    let Some(&Copy3d { source, destination, width_bytes, height, depth }) = params else {
        return vec![Copy::default()];
    };
    let end = |side: Side3d| {
        let first_row = side.z.wrapping_mul(side.height.max(height)).wrapping_add(side.y);
        match End::pitched(side.memory, side.x_bytes, first_row, side.pitch.max(width_bytes)) {
            End { space: Space::Array, .. } => ARRAY,
            end => End { slice_rows: side.height, ..end },
        }
    };
    copy_volume(end(destination), end(source), [width_bytes, height, depth])
}

/// Between two pointers an element is a byte.
pub fn batch_copy_3d(copy: &BatchCopy3d) -> Vec<Copy> {
    let end = |operand: BatchOperand| match operand.operand_type {
        POINTER_OPERAND => End {
            pitch: operand.row_length.max(copy.extent[0]),
            slice_rows: operand.slice_rows,
            ..unified(operand.pointer)
        },
        _ => ARRAY,
    };
    copy_volume(end(copy.destination), end(copy.source), copy.extent)
}

impl Done<'_> {
    pub fn copies(&mut self, copies: impl IntoIterator<Item = Copy>) -> Option<Kind> {
        self.batch(copies.into_iter().map(Kind::Copy))
    }

    /// `columns` are the destinations, the sources and the sizes.
    ///
    /// # Safety
    /// The arguments are the call's own, and each array has the length that is given with it.
    pub unsafe fn copy_batch(&mut self, columns: [Array<u64>; 3], count: usize) -> Option<Kind> {
        // SAFETY: the caller's promise.
        let [to, from, bytes] = columns.map(|column| unsafe { self.array(column, count) });
        let rows = to.into_iter().zip(from).zip(bytes);
        self.copies(rows.map(|((to, from), bytes)| copy(unified(to), unified(from), bytes)))
    }

    /// A logical endpoint, like an array, has no address in this process.
    ///
    /// # Safety
    /// The arguments are the call's own, and each array has the length that is given with it.
    pub unsafe fn fabric_batch(&mut self, copies: Array<FabricCopy>, count: usize) -> Option<Kind> {
        let end = |it: FabricOperand| if it.operand_type == POINTER_OPERAND { unified(it.pointer) } else { ARRAY };
        // SAFETY: the caller's promise.
        let copies = unsafe { self.array(copies, count) };
        self.copies(copies.into_iter().map(|it| copy(end(it.destination), end(it.source), it.bytes)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_planes_of_a_volume_are_exactly_its_rows() {
        for (height, depth, slice_rows) in [(1, 5, 4), (3, 2, 4), (2, 3, 7), (4, 4, 4), (3, 1, 9)] {
            let (to, from) = (End { pitch: 32, slice_rows, ..device(1 << 20) }, End { pitch: 8, ..host(4096) });
            let planes = copy_volume(to, from, [8, height, depth]);
            let rows_of = |it: Copy| {
                (0..it.rows.max(1))
                    .map(move |row| (it.destination + row * it.destination_pitch, it.source + row * it.source_pitch))
            };
            let row = |z: u64, y: u64| ((1 << 20) + (z * slice_rows + y) * 32, 4096 + (z * height + y) * 8);
            let expected: BTreeSet<_> = (0..depth).flat_map(|z| (0..height).map(move |y| row(z, y))).collect();
            assert!(planes.len() as u64 <= height.min(depth));
            assert_eq!(planes.into_iter().flat_map(rows_of).collect::<BTreeSet<_>>(), expected);
        }
    }
}
