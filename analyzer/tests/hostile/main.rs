//! No trace makes the analyzer panic, however senseless its events. `fuzz/` searches the same space with guidance.

mod generate;
mod pipeline;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn senseless_events_give_a_report(input in prop::collection::vec(any::<u8>(), 1..8000)) {
        pipeline::analyze(generate::chunks(&input));
    }
}
