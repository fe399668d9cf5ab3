//! What each call does during a capture, against the answers of a real driver.

use graphwatch_tests::{Run, build};

const MATRIX: &str = include_str!("../../sim/capture-matrix.tsv");

/// One of the driver's log lines quotes an address.
fn without_addresses(row: &str) -> String {
    row.split(' ').filter(|word| !word.starts_with("0x")).collect::<Vec<_>>().join(" ")
}

fn assert_prints_the_matrix(run: Run) {
    let printed = run.succeed().stdout;
    assert_eq!(printed.lines().count(), 1 + 544);
    for (printed, expected) in printed.lines().zip(MATRIX.lines()) {
        assert_eq!(without_addresses(printed), without_addresses(expected));
    }
}

#[test]
fn the_simulated_driver_answers_like_the_real_one() {
    assert_prints_the_matrix(Run::bare(build::program("capture_matrix")));
}
