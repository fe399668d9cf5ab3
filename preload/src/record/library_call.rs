//! The operands of the library call that a thread is in, in a form that costs it no allocation and no encoding.

use graphwatch_protos::trace::library_operand::Role;
use graphwatch_protos::trace::{LibraryCall, LibraryOperand};

/// As in [`LibraryOperand`].
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub span: u64,
    pub dense: bool,
}

impl Extent {
    pub fn operand(self, address: u64, role: Role) -> LibraryOperand {
        LibraryOperand { role: role.into(), address, span: self.span, dense: self.dense }
    }
}

/// What the descriptors of a cuBLASLt product say.
#[derive(Clone, Copy, Default)]
pub struct ProductLayout {
    /// Of A, B, C and D. `None` for what is no matrix.
    pub extents: [Option<Extent>; 4],
    pub pointer_mode: u32,
    /// The size of alpha and beta.
    pub scalar_bytes: u8,
    /// The addresses of the bias, the auxiliary matrix and the scales, as far as they are in use, and then zeros.
    pub further: [(u64, Role); 10],
}

/// An operand is its address, its span, its role and whether it is dense.
const OPERAND_BYTES: usize = 18;

/// The operands, and then one byte for `workspace_unknown`. It is empty outside a call.
#[derive(Default)]
pub struct RawCall(Vec<u8>);

impl RawCall {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn add(&mut self, operands: impl IntoIterator<Item = LibraryOperand>) {
        for LibraryOperand { role, address, span, dense } in operands {
            self.0.extend_from_slice([address, span].map(u64::to_ne_bytes).as_flattened());
            self.0.extend_from_slice(&[role as u8, dense.into()]);
        }
    }

    /// After the last operand.
    pub fn finish(&mut self, workspace_unknown: bool) {
        self.0.push(workspace_unknown.into());
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// `None` for the bytes of no call.
    pub fn parse(bytes: &[u8]) -> Option<LibraryCall> {
        let (&workspace_unknown, operands) = bytes.split_last()?;
        let operand = |[words @ .., role, dense]: &[u8; OPERAND_BYTES]| {
            let [address, span] = [0, 1].map(|index| u64::from_ne_bytes(words.as_chunks().0[index]));
            LibraryOperand { role: (*role).into(), address, span, dense: *dense != 0 }
        };
        let operands = operands.as_chunks().0.iter().map(operand).collect();
        Some(LibraryCall { operands, workspace_unknown: workspace_unknown != 0 })
    }
}
