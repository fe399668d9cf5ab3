//! Decodes chunks, each into the memory of the one before.
//!
//! Events and argument sets are nearly all of a trace, and have shortcuts. A shortcut takes only the fields that it
//! knows, in the order in which prost writes them, and leaves any other message to prost whole. It names every field of
//! the struct that it fills, so a field that is added to the schema stops the build until it is read here too.

mod arguments;
mod event;
mod size;
mod wire;

use graphwatch_protos::trace::{Chunk, Definitions, Event};
use prost::Message;

use arguments::Spares;
use event::Events;
use size::MAX_MESSAGES;
use wire::Field;
pub use wire::for_each_field;

/// The keys of `Chunk.definitions`, `Chunk.events` and `Definitions.arguments`.
const DEFINITIONS: u32 = wire::nested_key(6);
const EVENTS: u32 = wire::nested_key(7);
const ARGUMENTS: u32 = wire::nested_key(3);

/// A reused list keeps the largest size that it ever had, so all are given up after this many bytes of payloads.
const REUSE_BYTES: usize = 4 << 20;
/// The room for events that stays even then: more than a recorded chunk needs.
const KEPT_EVENTS: usize = 1 << 15;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a chunk that is not valid protobuf")]
    Malformed,
    #[error("a chunk of over {MAX_MESSAGES} events and definitions")]
    TooManyMessages,
}

impl From<prost::DecodeError> for DecodeError {
    fn from(_: prost::DecodeError) -> Self {
        Self::Malformed
    }
}

#[derive(Default)]
pub struct Decoder {
    chunk: Chunk,
    spares: Spares,
    decoded_bytes: usize,
}

impl Decoder {
    pub fn decode(&mut self, payload: &[u8]) -> Result<(), DecodeError> {
        size::check(payload)?;
        let mut list = self.clear_for(payload);
        let mut events = Events::replacing(&mut list);
        let mut rest = events.take_all(payload);
        while !rest.is_empty() {
            match Field::split_off(&mut rest)? {
                Field { key: EVENTS, body, .. } => events.push(Event::decode(body)?),
                Field { key: DEFINITIONS, body, .. } => {
                    merge_definitions(body, self.chunk.definitions.get_or_insert_default(), &mut self.spares)?;
                }
                other => self.chunk.merge(other.whole)?,
            }
            rest = events.take_all(rest);
        }
        events.finish();
        self.chunk.events = list;
        Ok(())
    }

    /// The latest chunk, if it decoded.
    pub fn chunk(&self) -> &Chunk {
        &self.chunk
    }

    /// Returns the old events.
    fn clear_for(&mut self, payload: &[u8]) -> Vec<Event> {
        let Chunk { mut events, definitions, .. } = std::mem::take(&mut self.chunk);
        self.decoded_bytes += payload.len();
        if self.decoded_bytes > REUSE_BYTES {
            (self.spares, self.decoded_bytes) = (Spares::default(), payload.len());
            events.clear();
            events.shrink_to(KEPT_EVENTS);
        } else if let Some(definitions) = definitions {
            self.spares.keep(definitions.arguments);
        }
        events
    }
}

fn merge_definitions(body: &[u8], definitions: &mut Definitions, spares: &mut Spares) -> Result<(), DecodeError> {
    for_each_field(body, |field| {
        if field.key == ARGUMENTS && spares.push(field.body, &mut definitions.arguments).is_some() {
            return Ok(());
        }
        // What cannot be counted is malformed, in a small chunk as in a large one.
        size::count_definitions(field.whole)?;
        Ok(definitions.merge(field.whole)?)
    })
}

#[cfg(test)]
mod tests;
