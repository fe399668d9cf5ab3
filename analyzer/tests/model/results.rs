//! `use-after-replay`: each way of reading one result as several, beside the correct program that is most like it.

use graphwatch_analyzer::finding::Severity::{self, Error, Warning};
use graphwatch_protos::trace::{self, event::Kind};

use crate::script::{BASE, STREAM, Script, copy, fill};

const INPUT: u64 = BASE;
const ELSEWHERE: u64 = BASE + 4096;
const OUTPUT: u64 = BASE + (1 << 30);

struct Program(Script);

impl Program {
    fn new() -> Self {
        let mut script = Script::new();
        [BASE, OUTPUT].into_iter().for_each(|segment| script.allocate(segment, 1 << 20));
        [INPUT, ELSEWHERE].into_iter().for_each(|tensor| script.allocate_tensor(tensor, 4096));
        script.capture(10, |script| {
            script.allocate_tensor(OUTPUT, 4096);
            script.compute("tanh", OUTPUT, &[INPUT]);
        });
        Self(script)
    }

    /// Replays on a new input. `references` is the count on the output just before, where an adapter gives one.
    fn call(&mut self, line: u32, references: Option<u32>) {
        self.0.at(line).on(STREAM, fill(INPUT, 4096));
        if let Some(count) = references {
            self.0.call(Kind::References(trace::References { address: OUTPUT, count }));
        }
        self.0.replay(STREAM, 10);
    }

    fn read(&mut self, line: u32, functor: &str, operands: usize) {
        self.0.at(line).compute(functor, ELSEWHERE, &vec![OUTPUT; operands]);
    }

    fn download(&mut self, line: u32) {
        self.0.at(line).on(STREAM, copy(OUTPUT, ELSEWHERE, 4));
    }

    fn verdict(&self) -> Vec<Severity> {
        self.0.severities("use-after-replay")
    }
}

#[test]
fn an_output_set_against_itself() {
    let verdict = |functor, first_is_read| {
        let mut program = Program::new();
        program.call(1, None);
        if first_is_read {
            program.download(2);
        }
        program.call(1, None);
        program.read(3, functor, 2);
        program.verdict()
    };
    assert_eq!(verdict("DivFunctor", false), [Error]);
    assert_eq!(verdict("DivFunctor", true), [Warning]);
    assert_eq!(verdict("MulFunctor", false), []);
    assert_eq!(verdict("CompareEqFunctor", false), []);
}

#[test]
fn a_difference_from_itself_that_is_differentiated_is_meant() {
    let mut program = Program::new();
    for _ in 0..4 {
        program.call(1, None);
        program.read(2, "DivFunctor", 2);
        program.0.call(Kind::BackwardCall(trace::BackwardCall {}));
    }
    assert_eq!(program.verdict(), []);
}

#[test]
fn one_read_for_each_kept_or_lost_result() {
    let verdict = |replays: u32, is_counted: bool, reads| {
        let mut program = Program::new();
        (0..replays).for_each(|earlier| program.call(1, is_counted.then_some(1 + earlier)));
        (0..reads).for_each(|_| program.download(2));
        program.verdict()
    };
    for replays in [3, 7, 40] {
        assert_eq!(verdict(replays, true, replays), [Error], "{replays} kept");
        assert_eq!(verdict(replays, false, replays), [Warning], "{replays} lost");
        assert_eq!(verdict(replays, true, 1), [], "only the last of {replays} is read");
        assert_eq!(verdict(replays, false, replays + 5), [], "a count that has nothing to do with {replays}");
    }
}

#[test]
fn a_benchmark_may_run_a_kernel_as_often_as_it_replayed() {
    for references in [None, Some(1)] {
        let mut program = Program::new();
        (0..6).for_each(|_| program.call(1, references));
        (0..6).for_each(|_| program.read(2, "tanh", 1));
        assert_eq!(program.verdict(), []);
    }
}

#[test]
fn a_read_more_than_usual_while_kept_results_pile_up() {
    let verdict = |are_kept: bool| {
        let mut program = Program::new();
        for miss in 0..8 {
            program.call(1, Some(if are_kept { 1 + miss } else { 1 }));
            program.read(2, "tanh", 1);
        }
        program.read(2, "tanh", 1);
        program.verdict()
    };
    assert_eq!([true, false].map(verdict), [vec![Warning], vec![]]);
}

#[test]
fn the_next_result_read_in_place_of_one_that_was_kept_and_lost() {
    let verdict = |is_kept: bool, rounds| {
        let mut program = Program::new();
        for _ in 0..rounds {
            program.call(1, Some(1));
            program.call(2, Some(1 + u32::from(is_kept)));
            program.read(3, "flip", 1);
            program.read(4, "tanh", 1);
        }
        program.verdict()
    };
    assert_eq!(verdict(true, 3), [Warning]);
    assert_eq!(verdict(true, 1), [], "once may be a dry run");
    assert_eq!(verdict(false, 3), [], "a result that is thrown away is not kept");
}

#[test]
fn a_loop_may_skip_results_on_purpose() {
    let mut program = Program::new();
    for frame in 0..8 {
        program.call(1, Some(1 + frame.min(1)));
        if frame % 2 == 1 {
            program.read(2, "MulFunctor", 2);
        }
    }
    assert_eq!(program.verdict(), []);
}
