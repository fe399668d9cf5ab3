//! `stale-input`: new values that never reach a graph, beside the correct programs that are most like them.

use graphwatch_analyzer::finding::Severity::{self, Note, Warning};
use graphwatch_protos::trace::{self, event::Kind};

use crate::script::{BASE, STREAM, Script, copy, fill};

const BYTES: u64 = 4096;
const INPUT: u64 = BASE;
const OTHER_INPUT: u64 = BASE + BYTES;
const ELSEWHERE: u64 = BASE + 4 * BYTES;
const OUTPUT: u64 = BASE + (1 << 30);

/// A graph reads `INPUT`, which line 1 made and filled with `value`, and a larger `OTHER_INPUT`.
fn graphed(value: u32) -> Script {
    let mut script = Script::new();
    [BASE, OUTPUT].into_iter().for_each(|segment| script.allocate(segment, 1 << 20));
    script.at(1).allocate_tensor(INPUT, BYTES);
    script.on(STREAM, Kind::Fill(trace::Fill { destination: INPUT, bytes: BYTES, value, ..Default::default() }));
    [OTHER_INPUT, ELSEWHERE].into_iter().for_each(|tensor| script.at(2).allocate_tensor(tensor, 2 * BYTES));
    script.at(3).capture(10, |script| {
        script.allocate_tensor(OUTPUT, BYTES);
        script.compute("add", OUTPUT, &[INPUT, OTHER_INPUT]);
    });
    script
}

fn replay(script: &mut Script, is_fed: bool) {
    if is_fed {
        script.at(4).on(STREAM, fill(OTHER_INPUT, BYTES));
    }
    script.at(5).replay(STREAM, 10);
}

fn fresh(step: u64) -> u64 {
    BASE + (8 + step) * BYTES
}

/// `value = value + 1` from `INPUT` on, for `steps` replays. `then` is given each step and its new value.
fn rebinding(steps: u64, then: impl Fn(&mut Script, u64, u64)) -> Vec<Severity> {
    let (mut script, mut value) = (graphed(1), INPUT);
    for step in 0..steps {
        replay(&mut script, true);
        script.at(6).allocate_tensor(fresh(step), BYTES);
        script.compute("add", fresh(step), &[value]);
        value = fresh(step);
        then(script.at(7), step, value);
    }
    script.severities("stale-input")
}

#[test]
fn a_series_that_starts_from_an_input_and_never_returns_to_it() {
    assert_eq!(rebinding(3, |_, _, _| {}), [Warning]);
    assert_eq!(rebinding(2, |_, _, _| {}), [], "too short to be a loop");
}

#[test]
fn a_series_with_another_use_may_start_from_a_constant() {
    assert_eq!(rebinding(6, |script, _, value| _ = script.on(STREAM, copy(value, ELSEWHERE, 4))), [Note]);
}

#[test]
fn a_series_that_is_copied_back_is_fine_even_if_that_comes_late() {
    for period in [1, 8] {
        let copy_back = |script: &mut Script, step, value| {
            if (step + 1) % period == 0 {
                script.on(STREAM, copy(value, INPUT, BYTES));
            }
        };
        assert_eq!(rebinding(10, copy_back), [], "every {period} steps");
    }
}

#[test]
fn values_that_are_each_made_from_the_input_are_no_series() {
    let mut script = graphed(1);
    for step in 0..6 {
        replay(&mut script, true);
        script.at(6).allocate_tensor(fresh(step), BYTES);
        script.compute("add", fresh(step), &[INPUT]);
    }
    assert_eq!(script.severities("stale-input"), []);
}

/// Before each replay, `line` makes a tensor of `bytes` that is freed after it.
fn new_batches(mut script: Script, line: u32, bytes: u64, is_fed: bool, is_read: bool) -> bool {
    for step in 0..5 {
        script.at(line).allocate_tensor(fresh(step), bytes);
        script.on(STREAM, fill(fresh(step), bytes));
        replay(&mut script, is_fed);
        if is_read {
            script.on(STREAM, copy(fresh(step), ELSEWHERE, 4));
        }
        script.free_tensor(fresh(step));
    }
    script.fires("stale-input")
}

#[test]
fn unread_tensors_count_only_for_an_input_that_is_waiting_for_them() {
    assert!(new_batches(graphed(1), 1, BYTES, true, false), "made by the input's own line");
    assert!(new_batches(graphed(0), 6, BYTES, true, false), "the input still holds zeros");
    assert!(new_batches(graphed(1), 6, BYTES, false, false), "the graph gets nothing new");
    assert!(!new_batches(graphed(1), 6, BYTES, true, false), "a constant of the same size");
    assert!(!new_batches(graphed(0), 1, BYTES / 2, false, false), "another size");
    assert!(!new_batches(graphed(0), 1, BYTES, false, true), "they are read");
}
