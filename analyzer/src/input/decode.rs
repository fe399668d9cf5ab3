//! Decodes a chunk, after checking that the result will be of a reasonable size.
//!
//! Two bytes of protobuf can stand for an empty message that takes a hundred in memory, so a payload's length is not
//! limit enough. The schema has no recursive message, and prost stops at 100 levels of unknown groups.

use graphwatch_protos::trace::Chunk;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

/// Events, definitions, stack frames and kernel parameters together. Real ones take over 8 bytes each on average, so a
/// payload of the largest size stays below this.
const MAX_MESSAGES: usize = 1 << 20;

const DEFINITIONS_FIELD: u32 = 6;
const EVENTS_FIELD: u32 = 7;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("a chunk that is not valid protobuf")]
    Malformed,
    #[error("a chunk of over {MAX_MESSAGES} events and definitions")]
    TooManyMessages,
}

pub fn chunk(payload: &[u8]) -> Result<Chunk, DecodeError> {
    let (mut events, mut definitions) = (0, 0);
    for_each_nested(payload, |field, body| {
        match field {
            EVENTS_FIELD => events += 1,
            DEFINITIONS_FIELD => definitions += count_definitions(body)?,
            _ => {}
        }
        Ok(())
    })?;
    if events + definitions > MAX_MESSAGES {
        return Err(DecodeError::TooManyMessages);
    }
    let mut chunk = Chunk { events: Vec::with_capacity(events), ..Chunk::default() };
    chunk.merge(payload).map_err(|_| DecodeError::Malformed)?;
    Ok(chunk)
}

/// Each definition, and each message or string directly inside one.
fn count_definitions(definitions: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    for_each_nested(definitions, |_, definition| {
        count += 1;
        for_each_nested(definition, |_, _| {
            count += 1;
            Ok(())
        })
    })?;
    Ok(count)
}

/// Visits the length-delimited fields of a message.
pub fn for_each_nested(
    mut message: &[u8],
    mut visit: impl FnMut(u32, &[u8]) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let malformed = |_| DecodeError::Malformed;
    while !message.is_empty() {
        let (field, wire_type) = decode_key(&mut message).map_err(malformed)?;
        let length = match wire_type {
            WireType::Varint => decode_varint(&mut message).map(|_| 0).map_err(malformed)?,
            WireType::LengthDelimited => decode_varint(&mut message).map_err(malformed)? as usize,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => return Err(DecodeError::Malformed),
        };
        let body = message.split_off(..length).ok_or(DecodeError::Malformed)?;
        if wire_type == WireType::LengthDelimited {
            visit(field, body)?;
        }
    }
    Ok(())
}
