//! What each call does during a capture, against the answers of a real driver.

use std::path::Path;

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

#[test]
fn the_library_changes_no_answer() {
    assert_prints_the_matrix(Run::program("capture_matrix"));
}

fn expected_rule(row: &str) -> Option<&'static str> {
    let [_, _, _, caller, _, capture_after, end_capture, _] = row.split('\t').collect::<Vec<_>>()[..] else {
        panic!("a row has eight columns: {row}");
    };
    match (capture_after, caller, end_capture) {
        ("invalidated", "same_thread", _) => Some("capture-unsafe-call"),
        ("invalidated", _, _) => Some("capture-cross-thread"),
        (_, _, "STREAM_CAPTURE_UNJOINED") => Some("capture-unjoined"),
        _ => None,
    }
}

fn check_row(program: &Path, index: usize, row: &str) {
    let finished = Run::new(program).arg(index.to_string()).succeed();
    assert_eq!(without_addresses(finished.stdout.trim_end_matches('\n')), without_addresses(row));
    let report = finished.analyze();
    assert_eq!(report.alarms(), expected_rule(row).as_slice(), "{row}");
    if let Some(rule) = expected_rule(row).filter(|&rule| rule != "capture-unjoined") {
        let call = row.split(['(', '\t']).next().unwrap();
        let driver_log = row.rsplit('\t').next().unwrap();
        assert!(report.only(rule).says(call) && report.only(rule).says(driver_log), "{row}\n{:#}", report.json);
    }
}

#[test]
fn the_right_rule_fires_on_exactly_the_rows_that_broke_the_capture() {
    const WORKERS: usize = 4;
    let program = &build::program("capture_matrix");
    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            let rows = MATRIX.lines().skip(1).enumerate().skip(worker).step_by(WORKERS);
            scope.spawn(move || rows.for_each(|(index, row)| check_row(program, index, row)));
        }
    });
}
