//! Checks that a chunk will be of a reasonable size once decoded.
//!
//! Two bytes of protobuf can stand for an empty message that takes a hundred in memory, so a payload's length is not
//! limit enough. The schema has no recursive message, and prost stops at 100 levels of unknown groups.

use super::wire::for_each_field;
use super::{DEFINITIONS, DecodeError, EVENTS};

/// Events, definitions, stack frames and kernel parameters together. Real ones take over 8 bytes each on average, so a
/// payload of the largest size stays below this.
pub const MAX_MESSAGES: usize = 1 << 20;
/// A key and a length.
const LEAST_MESSAGE_BYTES: usize = 2;

pub fn check(payload: &[u8]) -> Result<(), DecodeError> {
    let may_be_too_large = payload.len() > MAX_MESSAGES * LEAST_MESSAGE_BYTES;
    if may_be_too_large && count(payload)? > MAX_MESSAGES { Err(DecodeError::TooManyMessages) } else { Ok(()) }
}

pub fn count(payload: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    for_each_field(payload, |field| {
        match field.key {
            EVENTS => count += 1,
            DEFINITIONS => count += count_definitions(field.body)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(count)
}

/// Each definition, and each message or string directly inside one.
pub fn count_definitions(definitions: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    for_each_field(definitions, |definition| {
        count += usize::from(definition.is_nested());
        for_each_field(definition.body, |part| {
            count += usize::from(part.is_nested());
            Ok(())
        })
    })?;
    Ok(count)
}
