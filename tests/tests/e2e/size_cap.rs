//! `GRAPHWATCH_MAX_SIZE` bounds the trace, and findings about what was set up long ago still hold.

use graphwatch_protos::trace::event::Kind;
use graphwatch_tests::{Finished, Run, Trace, build, wait_until};

const CAP: u64 = 200 << 10;
/// A part is closed by the first chunk past its half, and each process may add one more.
const SLACK: u64 = 100 << 10;

/// Fails the test unless the beginning of the run is gone.
fn record(scenario: &str) -> Finished {
    let finished = Run::program("recorder/capped").arg(scenario).env("GRAPHWATCH_MAX_SIZE", "200K").succeed();
    let files = finished.folder().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    let sizes: Vec<_> = files.collect();
    assert!(sizes.len() == 2 && sizes.iter().sum::<u64>() < CAP + SLACK, "{sizes:?}");
    let oldest = Trace::read(&finished.folder().join("trace.previous.pb"));
    assert!(oldest.processes.iter().any(|process| process.chunks[0].snapshot));
    assert_eq!(finished.stderr, "");
    finished
}

#[test]
fn a_free_from_before_the_cut_is_still_blamed() {
    let markers = ["// <- captured", "// <- freed", "// <- replayed"];
    record("freed_long_ago").analyze().expect_alarm("graph-use-after-free", &markers);
}

#[test]
fn only_the_latest_change_to_a_node_is_restated() {
    let finished = record("repointed_long_ago");
    assert_eq!(finished.analyze().alarms(), [""; 0]);
    let process = finished.trace().only_process();
    assert_eq!(process.calls("cuGraphExecKernelNodeSetParams_v2").len(), 1);
    assert_eq!(process.calls("cuMemFree_v2").len(), 1, "of the buffer that the graph was first made with");
}

#[test]
fn an_idle_process_keeps_its_state_while_others_fill_the_trace() {
    record("buried_by_others").analyze().expect_alarm("graph-use-after-free", &["// <- freed"]);
}

#[test]
fn a_write_that_the_cut_removed_is_not_taken_to_be_missing() {
    assert_eq!(record("shared_table").analyze().alarms(), [""; 0]);
}

#[test]
fn no_event_is_dropped_while_a_large_snapshot_is_written() {
    let running = Run::program("recorder/capped").arg("large_graphs").env("GRAPHWATCH_MAX_SIZE", "1G").spawn();
    running.wait_for_output("replayed");
    let is_last = |kind: &Kind| matches!(kind, Kind::GraphLaunch(_) | Kind::Lost(_));
    wait_until("the writer has caught up", || {
        running.trace_path().exists()
            && Trace::read(&running.trace_path()).processes.iter().any(|it| it.kinds().any(is_last))
    });
    running.signal(libc::SIGKILL);
    let finished = running.finish();
    let process = finished.trace().only_process();
    assert!(process.chunks[0].snapshot);
    assert!(!process.kinds().any(|kind| matches!(kind, Kind::Lost(_))));
    finished.analyze().expect_alarm("graph-use-after-free", &["// <- freed"]);
}

#[test]
fn a_later_run_sets_both_parts_aside() {
    let first = record("freed_long_ago");
    let program = build::program("recorder/calls");
    Run::new(program).arg("capture").env("GRAPHWATCH_OUTPUT", first.trace_path()).succeed();
    let names = first.folder().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.filter(|name| name.contains(".old-")).count(), 2);
}

#[test]
fn a_size_that_cannot_be_read_is_named() {
    let finished = Run::program("recorder/calls").arg("capture").env("GRAPHWATCH_MAX_SIZE", "big").succeed();
    assert!(finished.stderr.contains("GRAPHWATCH_MAX_SIZE=\"big\""), "{}", finished.stderr);
    assert!(!finished.trace().only_process().apis().is_empty());
}
