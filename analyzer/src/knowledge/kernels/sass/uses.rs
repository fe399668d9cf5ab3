//! What a launch may do with each of its pointers.

use std::collections::BTreeMap;

use crate::knowledge::Mode;

/// Why a kernel's code gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unresolved {
    #[error("nvdisasm was not found")]
    NoHelper,
    #[error("nvdisasm failed on its code, or took too long")]
    HelperFailed,
    #[error("the trace lacks its code or some of its arguments")]
    NotRecorded,
    #[error("it belongs to one of NVIDIA's libraries, whose code is not read")]
    Withheld,
    #[error("it has an instruction that graphwatch does not know")]
    UnknownInstruction,
    #[error("it calls or jumps through a pointer")]
    IndirectCall,
    #[error("it uses an address that does not come from its parameters")]
    UnknownAddress,
    #[error("it may pass printf a pointer that it does not access itself")]
    Printed,
    #[error("following its code took too long")]
    TooLong,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PointerUse {
    /// What is done to the memory that it points to.
    pub mode: Option<Mode>,
    /// It is both read and written only as far as paths that may exclude each other were merged.
    pub is_ambiguous: bool,
    /// Only atomic operations reach that memory.
    pub is_atomic: bool,
    /// What is done through the pointers that are loaded from that memory.
    pub table: Option<Mode>,
    /// The pointer itself is stored in global memory.
    pub is_stored: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Uses {
    /// By their offsets in the parameters. A pointer that is not here is unused, or used only as a number.
    pub pointers: BTreeMap<usize, PointerUse>,
    /// The indexes of the launch's words that the kernel may load, in rising order.
    pub(super) loaded: Vec<usize>,
    pub(super) may_load_any: bool,
}

impl Uses {
    /// Whether the kernel may load any of these bytes of the parameters.
    pub fn loads(&self, offset: usize, bytes: usize) -> bool {
        let mut words = (offset / 4..(offset + bytes).div_ceil(4)).map(|word| super::Launch::PARAMETERS + word);
        self.may_load_any || words.any(|word| self.loaded.binary_search(&word).is_ok())
    }
}

pub(super) fn combine(one: Option<Mode>, other: Mode) -> Option<Mode> {
    Some(if one.is_none_or(|one| one == other) { other } else { Mode::Update })
}
