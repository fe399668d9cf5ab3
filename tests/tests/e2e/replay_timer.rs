//! The default mode, which times replays with CUDA events.

use graphwatch_protos::trace::event::Kind;
use graphwatch_tests::{Finished, Run, Trace, wait_until};
use serde_json::Value;

fn scenario(name: &str) -> Run {
    Run::program("gpu_time/events").arg(name)
}

/// Each graph's replays, how many were timed, and their mean in microseconds.
fn timings(finished: &Finished) -> Vec<[u64; 3]> {
    let profile = finished.analyze().json["profile"][0].take();
    assert_eq!([&profile["gpu"]["without_launch"], &profile["gpu"]["before_launch"]], [0, 0]);
    let number = |value: &Value| value.as_u64().unwrap_or(0);
    let row = |graph: &Value| {
        let (timed, nanoseconds) = (number(&graph["gpu"]["count"]), number(&graph["gpu"]["nanoseconds"]));
        [number(&graph["replays"]), timed, (nanoseconds / timed.max(1) + 500) / 1000]
    };
    profile["graphs"].as_array().unwrap().iter().map(row).filter(|[replays, ..]| *replays > 0).collect()
}

#[test]
fn every_long_replay_is_timed_and_a_stated_sample_of_short_ones() {
    let finished = scenario("long_and_short").succeed();
    assert_eq!(timings(&finished), [[1000, 1000, 5000], [1000, 7, 100]]);
    let coverage = finished.analyze().json["coverage"].take();
    assert_eq!(coverage["timed_replays"], 1007);
    assert!(coverage["limits"].to_string().contains("1007 of 2000 replays were timed"), "{coverage}");
    let apis = finished.trace().only_process().apis().join(" ");
    assert!(!apis.contains("cuEvent"), "the recorder's own calls are not the program's");
}

#[test]
fn a_graph_with_memory_nodes_is_timed() {
    assert_eq!(timings(&scenario("allocating").succeed()), [[10, 10, 5000]]);
}

#[test]
fn nothing_is_queued_behind_a_graph_that_signals_the_host() {
    assert_eq!(timings(&scenario("signalling").succeed()), [[10, 0, 0], [3, 3, 5000]]);
}

#[test]
fn an_open_capture_is_left_alone_and_late_times_are_still_read() {
    assert_eq!(timings(&scenario("beside_a_capture").succeed()), [[52, 2, 5000]]);
}

#[test]
fn a_destroyed_contexts_events_are_not_read() {
    assert_eq!(timings(&scenario("after_reset").succeed()), [[4, 3, 5000], [3, 3, 5000]]);
}

#[test]
fn times_survive_a_crash_and_a_sigterm() {
    assert_eq!(timings(&scenario("crash").finish()), [[10, 10, 5000]]);
    let running = scenario("wait_to_be_killed").spawn();
    let times = |trace: Trace| {
        trace.processes.iter().flat_map(|it| it.kinds()).filter(|it| matches!(it, Kind::GpuWork(_))).count()
    };
    wait_until("the times are written", || {
        running.trace_path().exists() && times(Trace::read(&running.trace_path())) == 10
    });
    running.signal(libc::SIGTERM);
    assert_eq!(timings(&running.finish()), [[10, 10, 5000]]);
}
