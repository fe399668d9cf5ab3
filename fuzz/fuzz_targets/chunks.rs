//! Well-formed chunks of senseless events, through the model, the rules and both reports.
#![no_main]

#[path = "../../analyzer/tests/hostile/generate.rs"]
mod generate;
#[path = "../../analyzer/tests/hostile/pipeline.rs"]
mod pipeline;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if !input.is_empty() {
        pipeline::analyze(generate::chunks(input));
    }
});
