//! The rules about captures, on the scenarios of programs/captures.c.

use graphwatch_tests::{Report, Run};

fn report(scenario: &str) -> Report {
    Run::program("captures").arg(scenario).succeed().analyze()
}

#[track_caller]
fn assert_found(scenario: &str, rule: &str, blamed: &[&str]) -> Report {
    report(scenario).expect_alarm(rule, blamed)
}

#[test]
fn the_first_cause_is_reported_once_and_its_consequences_fold_into_it() {
    let report = assert_found("sync_in_capture", "capture-unsafe-call", &["<- sync"]);
    let finding = report.only("capture-unsafe-call");
    assert_eq!(finding.count(), 3);
    assert!(finding.says("move the wait") && finding.says("3 later calls"), "{finding:?}");
}

#[test]
fn a_failure_that_leaves_the_capture_active_is_not_the_cause() {
    assert_found("harmless_failure_first", "capture-unsafe-call", &["<- allocation"]);
}

#[test]
fn a_broken_capture_is_reported_even_if_it_never_ends() {
    assert_found("never_ended", "capture-unsafe-call", &["<- device sync"]);
}

#[test]
fn a_cause_that_was_not_recorded_is_bracketed() {
    let report = assert_found("unknown_call", "capture-unsafe-call", &["<- noticed"]);
    assert!(report.only("capture-unsafe-call").says("not recorded"));
}

#[test]
fn another_threads_call_is_found_even_when_it_returns_after_the_capture_has_ended() {
    assert_found("cause_returns_last", "capture-cross-thread", &["<- pin"]);
}

#[test]
fn of_two_concurrent_captures_only_the_broken_one_is_reported() {
    let report = assert_found("one_of_two_captures_breaks", "capture-unsafe-call", &["<- own allocation"]);
    assert_eq!(report.only("capture-unsafe-call").count(), 1);
}

#[test]
fn ending_a_capture_on_the_wrong_thread_is_cross_thread() {
    assert_found("ended_by_another_thread", "capture-cross-thread", &["<- foreign end"]);
}

#[test]
fn an_autograd_thread_that_serves_the_capture_counts_as_its_own() {
    assert_found("autograd_thread_syncs", "capture-unsafe-call", &[]);
}

#[test]
fn only_the_stream_with_loose_work_is_called_unjoined() {
    let report = assert_found("joined_too_early", "capture-unjoined", &["<- fork", "<- dangling"]);
    assert!(!report.only("capture-unjoined").blames("<- innocent"));
}

#[test]
fn work_on_the_default_stream_is_missed() {
    let report = assert_found("kernel_on_default_stream", "capture-missed-work", &["<- eager kernel"]);
    assert!(report.only("capture-missed-work").says("scale"));
    assert_found("memset_on_default_stream", "capture-missed-work", &["<- eager memset"]);
}

#[test]
fn an_opaque_kernel_is_missed_only_if_all_that_it_could_write_is_the_graphs() {
    assert_found("opaque_kernel_feeds_the_graph", "capture-missed-work", &["<- opaque"]);
    assert_eq!(report("opaque_kernel_shares_an_input").alarms(), [""; 0]);
}

#[test]
fn an_empty_graph_is_explained_by_the_work_that_ran_instead() {
    assert_found("everything_on_another_stream", "capture-missed-work", &["<- wrong stream"]);
}

#[test]
fn a_kernel_made_during_a_capture_is_named() {
    let report = assert_found("generated_kernel", "jit-in-capture", &["<- generated"]);
    assert!(report.only("jit-in-capture").says("fused_7"));
}

#[test]
fn correct_look_alikes_are_quiet() {
    for scenario in
        ["empty_graph_never_launched", "unrelated_eager_work", "table_uploaded_on_first_use", "lazily_loaded_kernel"]
    {
        assert!(report(scenario).findings().is_empty(), "{scenario}");
    }
}
