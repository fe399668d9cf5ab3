//! The churn rules, on the scenarios of programs/churn.c.

use graphwatch_tests::{Report, Run, analyze};

/// The share of time depends on the machine's load, so only one test looks at it.
fn report(scenario: &str, least_percent: u32) -> Report {
    let finished = Run::program("churn").arg(scenario).succeed();
    analyze(&finished.trace_path(), &["--set", &format!("churn-percent={least_percent}")])
}

#[test]
fn each_kind_of_allocator_churn_is_told_apart() {
    for (scenario, blamed, words) in [
        ("buffer_each_step", "<- scratch", "allocated and freed"),
        ("ever_growing", "<- longer", "larger than the last"),
        ("free_and_retry", "<- retry", "retrying"),
        ("pinned_each_step", "<- pin", "pinned"),
        ("mapped_each_step", "<- unmap", "unmapped"),
    ] {
        let report = report(scenario, 0).expect_alarm("allocator-churn", &[blamed]);
        assert!(report.only("allocator-churn").says(words), "{:#}", report.json);
    }
}

#[test]
fn churn_is_priced_from_its_third_round() {
    let report = report("buffer_each_step", 0);
    let finding = report.only("allocator-churn");
    assert_eq!(finding.count(), 57);
    assert!(finding.says("57 MiB") && finding.says("114 driver calls"), "{finding:?}");
}

#[test]
fn churn_that_costs_too_little_is_a_note() {
    assert_eq!(report("buffer_each_step", 101).only("allocator-churn").severity(), "note");
}

#[test]
fn graphs_that_are_barely_replayed_are_churn() {
    let report_by_shape = report("graph_for_each_shape", 0).expect_alarm("graph-churn", &["<- new shape"]);
    assert!(report_by_shape.only("graph-churn").says("60 graphs were captured for only 60 replays"));
    let rebuilt = report("graph_rebuilt_each_step", 0).expect_alarm("graph-churn", &["<- rebuilt"]);
    assert!(rebuilt.only("graph-churn").says("cudaGraphExecUpdate"));
}

#[test]
fn correct_look_alikes_are_quiet_however_slow_the_driver_is() {
    for scenario in [
        "pooled_each_step",
        "growth_at_start_up",
        "staging_at_start_up",
        "candidates_tried_in_turn",
        "graph_updated_each_step",
        "sizes_captured_at_start_up",
        "sizes_benchmarked_in_turn",
    ] {
        assert!(report(scenario, 0).findings().is_empty(), "{scenario}");
    }
}
