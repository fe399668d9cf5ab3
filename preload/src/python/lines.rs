//! Turns an instruction's index into its line, by the code object's `co_linetable`.

/// For 3.10, whose table is pairs of a length in bytes and a change of line.
pub fn in_pair_table(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    const NO_LINE: i8 = i8::MIN;
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&change| change != NO_LINE);
        line = line.wrapping_add(change.unwrap_or(0).into());
        end += usize::from(bytes);
        if instruction < end / 2 {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// For 3.11 and later. Only the first byte of an entry has its top bit set; it holds the entry's form and length.
pub fn in_location_table(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (head, rest) = entry.split_first()?;
        let change = match head >> 3 & 15 {
            0..=9 => Some(0),
            form @ 10..=12 => Some(i32::from(form - 10)),
            13 | 14 => Some(signed_varint(rest)),
            _ => None,
        };
        line = line.wrapping_add(change.unwrap_or(0));
        end += usize::from(head & 7) + 1;
        if instruction < end {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// Six bits a byte, least significant first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1).cast_signed();
    if value & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_add_up_across_empty_and_lineless_entries() {
        let table = [4, 1, 0, 127, 2, 73, 2, 0x80, 2, 0xff];
        let lines: Vec<_> = (0..6).map(|at| in_pair_table(&table, 10, at)).collect();
        assert_eq!(lines, [Some(11), Some(11), Some(211), None, Some(210), None]);
    }

    #[test]
    fn locations_follow_every_form() {
        let short = [0x80, 0x05];
        let two_lines_on = [0xe1, 4, 9];
        let hundred_on_without_columns = [0xe8, 0x48, 0x03];
        let none = [0xf8];
        let long_three_back = [0xf0, 0x07, 0, 1, 2];
        let table = [&short[..], &two_lines_on, &hundred_on_without_columns, &none, &long_three_back].concat();
        let lines: Vec<_> = (0..7).map(|at| in_location_table(&table, 10, at)).collect();
        assert_eq!(lines, [Some(10), Some(12), Some(12), Some(112), None, Some(109), None]);
    }
}
