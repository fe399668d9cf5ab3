//! A Python string, read in place.

use std::fmt::{self, Write};

use super::layout::{Layout, STRING_LENGTH, STRING_STATE};
use super::memory::Memory;

/// Longer names are cut: no path is this long.
const MAX_CHARACTERS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Text<'a> {
    units: &'a [u8],
    unit_size: usize,
}

impl Text<'_> {
    pub(super) const UNKNOWN: Self = Self { units: b"?", unit_size: 1 };

    /// # Safety
    /// `string` must be a `str` that outlives the result, unless `memory` checks its reads.
    pub(super) unsafe fn read(memory: impl Memory, layout: &Layout, string: usize) -> Option<Self> {
        // SAFETY: the fields of a `str`, and the characters that its state says are there.
        unsafe {
            let fields = string.wrapping_add(layout.header_growth);
            let state = memory.read::<u16>(fields.wrapping_add(STRING_STATE))? >> layout.string_kind_bit;
            let (unit_size, compact, ascii) = (usize::from(state & 7), state & 8 != 0, state & 16 != 0);
            if ![1, 2, 4].contains(&unit_size) {
                return None;
            }
            let data = match (compact, ascii) {
                (true, true) => string + layout.ascii_data,
                (true, false) => string + layout.compact_data,
                // An instance of a subclass keeps its characters elsewhere.
                (false, _) => memory.pointer(string + layout.compact_data)?,
            };
            let length = memory.read::<usize>(fields + STRING_LENGTH)?.min(MAX_CHARACTERS);
            Some(Self { units: memory.bytes(data, length * unit_size)?, unit_size })
        }
    }

    /// The characters. A lone surrogate, which stands for a byte that could not be decoded, becomes U+FFFD.
    pub fn chars(&self) -> impl Iterator<Item = char> {
        self.units.chunks_exact(self.unit_size).map(|unit| {
            let code_point = unit.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
            char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(self.units) {
            Ok(text) if self.unit_size == 1 && text.is_ascii() => out.write_str(text),
            _ => self.chars().try_for_each(|character| out.write_char(character)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_each_width() {
        let decoded = |units, unit_size| Text { units, unit_size }.to_string();
        assert_eq!(decoded(b"caf\xe9", 1), "café");
        assert_eq!(decoded(b"\xc3\xa9", 1), "Ã©");
        assert_eq!(decoded(b"\x21\x6a.\0\xff\xdc", 2), "模.\u{fffd}");
        assert_eq!(decoded(b"\x0d\xf4\x01\0", 4), "🐍");
    }
}
