//! The shortcuts change no answer, even where lost frees leave allocations overlapping.

use std::rc::Rc;

use graphwatch_protos::trace::{Allocator, MemoryKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Buffer, Memory, Source};
use crate::model::{Call, CaptureId};

/// Several to a page of `OrdinaryArenas`.
const UNIT: u64 = 512 << 10;
const UNITS: u64 = 16;

/// Says whether what it allocated is pooled.
fn act(memory: &mut Memory, action: u8, address: u64, bytes: u64, call: Call) -> Option<bool> {
    let (source, capture) = match action {
        0 => return memory.free(address, &call).and(None),
        1..8 => return memory.free_block(address, &call).and(None),
        8..10 => (Source::Driver(MemoryKind::Device), None),
        10 => (Source::Block(Allocator::Torch), Some(CaptureId(1))),
        _ => (Source::Block(Allocator::Torch), None),
    };
    let buffer = Rc::new(Buffer::new(source, address, bytes, 0, call, capture));
    Some(memory.allocate(buffer, capture.is_some()).is_pooled())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn remembering_arenas_changes_nothing(steps in prop::collection::vec((0..16u8, 0..UNITS, 0..UNITS / 2), 0..100)) {
        let (mut quick, mut forgetful) = (Memory::default(), Memory::default());
        for (sequence, (action, start, length)) in (1..).zip(steps) {
            let call = Call { sequence, ..Call::default() };
            let act = |memory| act(memory, action, start * UNIT, length * UNIT, call);
            prop_assert_eq!(act(&mut quick), act(&mut forgetful));
            forgetful.ordinary.forget();
            for address in (0..2 * UNITS).map(|unit| unit * UNIT) {
                let owner = |memory: &Memory| memory.owner(address).map(|buffer| buffer.id());
                prop_assert_eq!(owner(&quick), owner(&forgetful));
                prop_assert!(owner(&quick).is_none() || quick.may_have_allocated(address));
            }
        }
    }
}
