//! The memory that a matrix or a scalar argument stands for.

use graphwatch_protos::trace::LibraryOperand;
use graphwatch_protos::trace::library_operand::Role;

use crate::record::Extent;

/// A `cudaDataType`.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
#[repr(transparent)]
pub struct DataType(pub u32);

impl DataType {
    pub const FLOAT: Self = Self(0);
    pub const DOUBLE: Self = Self(1);
    pub const HALF: Self = Self(2);
    pub const COMPLEX: Self = Self(4);
    pub const DOUBLE_COMPLEX: Self = Self(5);

    /// 0 for a type that is smaller than a byte, or not known.
    pub fn bytes(self) -> u64 {
        match self.0 {
            3 | 8 | 28 | 29 => 1,
            2 | 7 | 9 | 14 => 2,
            0 | 6 | 10 | 15 => 4,
            1 | 4 => 8,
            5 => 16,
            _ => 0,
        }
    }

    pub fn is_complex(self) -> bool {
        matches!(self.0, 4..=7 | 9 | 15)
    }
}

/// A batch of column-major matrices. Distances count elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: u64,
    pub data_type: DataType,
    pub rows: i64,
    pub columns: i64,
    pub leading_dimension: i64,
    pub batch: i64,
    pub stride: i64,
}

impl Matrix {
    pub fn operand(&self, role: Role) -> LibraryOperand {
        self.extent().operand(self.address, role)
    }

    pub fn extent(&self) -> Extent {
        let Self { rows, columns, leading_dimension, batch, stride, .. } = *self;
        let [rows, columns, leading_dimension, batch, stride] =
            [rows, columns, leading_dimension, batch, stride].map(i128::from);
        let elements = (batch - 1) * stride + (columns - 1) * leading_dimension + rows;
        let is_sensible = rows > 0 && columns > 0 && batch > 0 && leading_dimension > 0 && stride >= 0;
        let span = u64::try_from(elements).ok().and_then(|elements| elements.checked_mul(self.data_type.bytes()));
        let span = span.filter(|_| is_sensible).unwrap_or(0);
        let dense = span != 0 && Some(elements) == (rows * columns).checked_mul(batch);
        Extent { span, dense }
    }
}

/// An operand of unknown extent, unless `address` is null.
pub fn at(address: u64, role: Role) -> Option<LibraryOperand> {
    (address != 0).then(|| LibraryOperand { role: role.into(), address, ..LibraryOperand::default() })
}

pub fn workspace(address: u64, bytes: u64) -> Option<LibraryOperand> {
    at(address, Role::Workspace).map(|operand| LibraryOperand { span: bytes, ..operand })
}

/// # Safety
/// `scalar` is null, or has `bytes` readable bytes.
pub unsafe fn is_zero(scalar: *const u8, bytes: u64) -> bool {
    // SAFETY: the caller's promise.
    !scalar.is_null() && bytes != 0 && (0..bytes as usize).all(|index| unsafe { *scalar.add(index) } == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_of_a_wider_matrix_has_gaps() {
        let data_type = DataType::HALF;
        let whole = Matrix { address: 64, data_type, rows: 8, columns: 4, leading_dimension: 8, batch: 2, stride: 32 };
        let extent = |matrix: Matrix| (matrix.operand(Role::Input).span, matrix.operand(Role::Input).dense);
        assert_eq!(extent(whole), (128, true));
        assert_eq!(extent(Matrix { rows: 2, ..whole }), (116, false));
        assert_eq!(extent(Matrix { stride: i64::MAX, batch: i64::MAX, ..whole }), (0, false));
    }
}
