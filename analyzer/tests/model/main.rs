//! The model and the rules that read it, on scripted traces: seeded comparisons with naive references, and edge cases.

mod graphs;
mod lifetimes;
mod ordering;
mod pointers;
mod pools;
mod script;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
