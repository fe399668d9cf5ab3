//! Protobuf's keys, varints and lengths.

use std::num::NonZero;

use prost::encoding::{WireType, decode_key, decode_varint};

use super::DecodeError;

const WIRE_TYPE_BITS: u32 = 3;
/// Set in every byte of a varint but its last.
const CONTINUES: u8 = 0x80;

const fn key(number: u32, wire_type: WireType) -> u32 {
    number << WIRE_TYPE_BITS | wire_type as u32
}

/// The key of a message, a string or a packed list.
pub const fn nested_key(number: u32) -> u32 {
    key(number, WireType::LengthDelimited)
}

pub struct Field<'a> {
    pub key: u32,
    /// Empty unless the field is nested.
    pub body: &'a [u8],
    /// With its key and length, so that it is a message by itself.
    pub whole: &'a [u8],
}

impl<'a> Field<'a> {
    /// Takes any field but a group off the front of `message`.
    pub fn split_off(message: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let start = *message;
        let (number, wire_type) = decode_key(message)?;
        let length = match wire_type {
            WireType::Varint => decode_varint(message).map(|_| 0)?,
            WireType::LengthDelimited => decode_varint(message)? as usize,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => return Err(DecodeError::Malformed),
        };
        let value = message.split_off(..length).ok_or(DecodeError::Malformed)?;
        let body = if wire_type == WireType::LengthDelimited { value } else { &[] };
        Ok(Self { key: key(number, wire_type), body, whole: &start[..start.len() - message.len()] })
    }

    pub fn is_nested(&self) -> bool {
        self.key == nested_key(self.key >> WIRE_TYPE_BITS)
    }
}

pub fn for_each_field(
    mut message: &[u8],
    mut visit: impl FnMut(Field) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while !message.is_empty() {
        visit(Field::split_off(&mut message)?)?;
    }
    Ok(())
}

/// Reads fields that are in order. One that does not come next reads as absent, so the values of a message mean
/// something only if the reader then stands exactly at its end.
pub struct Reader<'a>(pub &'a [u8]);

/// Where a nested field ends, as the number of bytes that are left after it.
#[must_use]
pub struct End(usize);

impl<'a> Reader<'a> {
    /// Passes `key` if it comes next. Keys of over two bytes are never found.
    #[inline]
    pub fn takes(&mut self, key: u32) -> bool {
        self.0 = match self.0 {
            [only, rest @ ..] if key < 1 << 7 && u32::from(*only) == key => rest,
            [low, high, rest @ ..] if (1 << 7..1 << 14).contains(&key) && [*low, *high] == two_bytes(key) => rest,
            _ => return false,
        };
        true
    }

    #[inline]
    pub fn number<T: Number>(&mut self, number: u32) -> Option<T> {
        Some(T::from_varint(if self.takes(key(number, WireType::Varint)) { self.varint()? } else { 0 }))
    }

    #[inline]
    pub fn bytes(&mut self, number: u32) -> Option<&'a [u8]> {
        if self.takes(nested_key(number)) { self.body() } else { Some(&[]) }
    }

    /// Replaces `list` with a packed field.
    #[inline]
    pub fn numbers<T: Number>(&mut self, number: u32, list: &mut Vec<T>) -> Option<()> {
        list.clear();
        if !self.takes(nested_key(number)) {
            return Some(());
        }
        let end = self.enter()?;
        while self.0.len() > end.0 {
            list.push(T::from_varint(self.varint()?));
        }
        self.leave(end)
    }

    /// What follows the key of a nested field.
    #[inline]
    pub fn body(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()? as usize;
        self.0.split_off(..length)
    }

    /// Passes the length of a nested field. What follows the field stays in view, so that whole words can be loaded.
    #[inline]
    pub fn enter(&mut self) -> Option<End> {
        let length = self.varint()? as usize;
        self.0.len().checked_sub(length).map(End)
    }

    /// `None` if reading stopped short of the field's end, or ran past it.
    #[inline]
    pub fn leave(&self, end: End) -> Option<()> {
        self.is_at(&end).then_some(())
    }

    pub fn is_at(&self, end: &End) -> bool {
        self.0.len() == end.0
    }

    #[inline]
    fn varint(&mut self) -> Option<u64> {
        let value;
        (value, self.0) = match *self.0 {
            [only @ ..CONTINUES, ref rest @ ..] => (only.into(), rest),
            [low, high @ ..CONTINUES, ref rest @ ..] => (u64::from(low & !CONTINUES) | u64::from(high) << 7, rest),
            _ => split_word_varint(self.0).or_else(|| split_any_varint(self.0))?,
        };
        Some(value)
    }
}

/// A varint that ends within one word, as every address does.
#[inline]
fn split_word_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let word = u64::from_le_bytes(*bytes.first_chunk()?);
    let last_bytes = NonZero::new(!word & u64::from_le_bytes([CONTINUES; 8]))?;
    let own = word & (last_bytes.get() ^ (last_bytes.get() - 1));
    // Closes the gaps between groups of 7 bits, then of 14, then of 28.
    let pairs = (own & 0x007f_007f_007f_007f) | (own & 0x7f00_7f00_7f00_7f00) >> 1;
    let quads = (pairs & 0x0000_3fff_0000_3fff) | (pairs & 0x3fff_0000_3fff_0000) >> 2;
    let value = (quads & 0x0fff_ffff) | (quads >> 32) << 28;
    Some((value, &bytes[last_bytes.trailing_zeros() as usize / 8 + 1..]))
}

#[cold]
fn split_any_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    Some((decode_varint(&mut bytes).ok()?, bytes))
}

const fn two_bytes(key: u32) -> [u8; 2] {
    [key as u8 | CONTINUES, (key >> 7) as u8]
}

/// The type of a varint field.
pub trait Number {
    fn from_varint(varint: u64) -> Self;
}

impl Number for u64 {
    fn from_varint(varint: u64) -> Self {
        varint
    }
}

impl Number for u32 {
    fn from_varint(varint: u64) -> Self {
        varint as u32
    }
}

/// An enum.
impl Number for i32 {
    fn from_varint(varint: u64) -> Self {
        varint as i32
    }
}

/// A `sint64`.
impl Number for i64 {
    fn from_varint(varint: u64) -> Self {
        (varint >> 1) as i64 ^ -((varint & 1) as i64)
    }
}

impl Number for bool {
    fn from_varint(varint: u64) -> Self {
        varint != 0
    }
}
