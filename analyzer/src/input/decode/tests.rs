//! The decoder gives what prost gives, for any payload and whatever it decoded before.

use graphwatch_protos::trace::{Arguments, Chunk, Definitions, Event, Parameter, Text};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use prost::encoding::{bytes, uint64};

use super::arguments::Spares;
use super::event::Events;
use super::{DecodeError, Decoder, size};

/// Numbers of every encoded length, and many zeros, which are left out.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..80u32).prop_map(|(bits, shift)| bits.checked_shr(shift).unwrap_or(0))
}

fn numbers(values: &[u64], fields: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let mut message = Vec::new();
    for (field, value) in fields.into_iter().zip(values).filter(|(_, value)| **value != 0) {
        uint64::encode(field, value, &mut message);
    }
    message
}

fn nested(field: u32, body: Vec<u8>) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(field, &body, &mut message);
    message
}

/// Fields are set by number, so that it covers kinds and fields that the schema gains later.
fn encoded_event(kinds: impl Strategy<Value = u32>) -> impl Strategy<Value = Vec<u8>> {
    (vec(number(), 7), kinds, vec(number(), 0..12), vec(number(), 0..5)).prop_map(|(head, kind, inner, tail)| {
        [numbers(&head, 1..), nested(kind, numbers(&inner, 1..)), numbers(&tail, [16, 17, 19, 20])].concat()
    })
}

fn frequent_kind() -> impl Strategy<Value = u32> {
    prop::sample::select(&[8, 9, 10, 11, 12, 13, 14, 15, 21, 90, 91][..])
}

fn arguments() -> impl Strategy<Value = Arguments> {
    let narrow = || number().prop_map(|number| number as u32);
    let parameter = (narrow(), vec(any::<u8>(), 0..20), vec(narrow(), 0..4), vec(number(), 0..4))
        .prop_map(|(size, value, pointer_offsets, pointers)| Parameter { size, value, pointer_offsets, pointers });
    (narrow(), narrow(), vec(narrow(), 0..4), vec(narrow(), 0..4), vec(parameter, 0..5), any::<bool>()).prop_map(
        |(id, kernel, grid, block, parameters, layout_unknown)| Arguments {
            id,
            kernel,
            grid,
            block,
            parameters,
            layout_unknown,
        },
    )
}

/// One of a chunk's fields.
fn field() -> impl Strategy<Value = Vec<u8>> {
    let noise = || vec(any::<u8>(), 0..12);
    let definitions = (vec(arguments(), 0..4), vec(any::<u32>(), 0..2)).prop_map(|(arguments, texts)| {
        let texts = texts.into_iter().map(|id| Text { id, text: id.to_string() }).collect();
        Definitions { arguments, texts, ..Definitions::default() }.encode_to_vec()
    });
    prop_oneof![
        20 => encoded_event(frequent_kind()).prop_map(|event| nested(7, event)),
        2 => encoded_event(8..100u32).prop_map(|event| nested(7, event)),
        // Messages that follow one another merge into one.
        2 => vec(encoded_event(frequent_kind()), 2).prop_map(|events| nested(7, events.concat())),
        2 => vec(arguments(), 2).prop_map(|sets| nested(6, nested(3, sets.iter().flat_map(Message::encode_to_vec).collect()))),
        8 => definitions.prop_map(|definitions| nested(6, definitions)),
        2 => vec(number(), 4).prop_map(|values| numbers(&values, 1..)),
        1 => (1..12u32, noise()).prop_map(|(field, body)| nested(field, body)),
    ]
}

/// Sound, or with a few bytes changed, or mere noise.
fn payload() -> impl Strategy<Value = Vec<u8>> {
    let sound = || vec(field(), 1..6).prop_map(|fields| fields.concat());
    let damaged = (sound(), vec((any::<usize>(), any::<u8>()), 1..3)).prop_map(|(mut payload, changes)| {
        for (position, byte) in changes {
            let position = position % payload.len().max(1);
            payload.get_mut(position).into_iter().for_each(|old| *old = byte);
        }
        payload
    });
    prop_oneof![4 => sound(), 4 => damaged, 1 => vec(any::<u8>(), 0..40)]
}

fn by_prost(payload: &[u8]) -> Result<Chunk, DecodeError> {
    size::count(payload)?;
    Ok(Chunk::decode(payload)?)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_agrees_with_prost(payloads in vec(payload(), 20)) {
        let mut decoder = Decoder::default();
        for payload in payloads {
            prop_assert_eq!(decoder.decode(&payload).map(|()| decoder.chunk().clone()), by_prost(&payload));
        }
    }

    #[test]
    fn the_shortcuts_take_what_prost_writes(encoded in encoded_event(frequent_kind()), arguments in arguments()) {
        let written = Event::decode(encoded.as_slice()).unwrap();
        let (mut events, mut sets) = (Vec::new(), Vec::new());
        let mut taken = Events::replacing(&mut events);
taken.take_all(&nested(7, written.encode_to_vec()));
taken.finish();

        Spares::default().push(&arguments.encode_to_vec(), &mut sets);
        prop_assert_eq!((events, sets), (vec![written], vec![arguments]));
    }
}

#[test]
fn the_smallest_payload_of_too_many_messages_is_refused() {
    let empty_event = nested(7, Vec::new());
    assert_eq!(size::check(&empty_event.repeat(size::MAX_MESSAGES)), Ok(()));
    let refused = Decoder::default().decode(&empty_event.repeat(size::MAX_MESSAGES + 1));
    assert_eq!(refused, Err(DecodeError::TooManyMessages));
}
