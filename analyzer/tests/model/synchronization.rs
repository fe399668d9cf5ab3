//! The ways to order work besides streams and events, and what a race's finding says.

use graphwatch_analyzer::finding::Severity::{Error, Warning};
use graphwatch_protos::trace::{self, LEGACY_STREAM, PER_THREAD_STREAM, event::Kind, host_sync::Scope};

use crate::script::{BASE, OTHER_STREAM, STREAM, Script, copy, fill, small};

const RULE: &str = "unsynchronized-replay";
const INPUT: u64 = BASE;
const OUTPUT: u64 = BASE + 4096;
const ELSEWHERE: u64 = BASE + 8192;
const EVENT: u64 = 7;

fn work() -> Kind {
    copy(INPUT, OUTPUT, 64)
}

fn record() -> Kind {
    Kind::EventRecord(trace::EventRecord { event: EVENT, external: true })
}

fn wait() -> Kind {
    Kind::EventWait(trace::EventWait { event: EVENT, external: true })
}

fn sync(scope: Scope) -> Kind {
    Kind::HostSync(trace::HostSync { scope: scope.into(), ..Default::default() })
}

fn with_graph(nodes: impl IntoIterator<Item = Kind>) -> Script {
    let mut script = Script::new();
    [(1, 0), (2, 1), (3, 0)].into_iter().for_each(|(context, device)| script.context(context, device));
    [INPUT, OUTPUT, ELSEWHERE].into_iter().for_each(|buffer| script.allocate(buffer, 4096));
    script.build(10, nodes);
    script.instantiate(10);
    script
}

/// Whether reading the output on another stream races with a replay, given what comes between.
fn races(nodes: impl IntoIterator<Item = Kind>, between: impl FnOnce(&mut Script)) -> bool {
    let mut script = with_graph(nodes);
    script.replay(STREAM, 10);
    between(&mut script);
    script.on(OTHER_STREAM, copy(OUTPUT, ELSEWHERE, 64));
    script.fires(RULE)
}

#[test]
fn a_context_sync_covers_its_device_unless_the_context_is_green() {
    let synced_in = |context, is_green| {
        races([work()], |script| {
            if is_green {
                script.call(Kind::GreenContext(trace::GreenContext { context }));
            }
            script.on(0, sync(Scope::Context)).context = context;
        })
    };
    assert_eq!([synced_in(1, false), synced_in(2, false)], [false, true]);
    assert_eq!([synced_in(3, false), synced_in(3, true)], [false, true]);
}

#[test]
fn a_stream_belongs_to_the_context_that_created_it() {
    let mut script = with_graph([work()]);
    script.on(STREAM, fill(ELSEWHERE, 64)).context = 2;
    script.replay(STREAM, 10);
    script.call(sync(Scope::Context));
    script.on(OTHER_STREAM, copy(OUTPUT, ELSEWHERE, 64));
    assert!(!script.fires(RULE));
}

#[test]
fn a_context_event_orders_all_of_that_contexts_streams() {
    let recorded_in = |context| {
        races([work()], |script| {
            script.call(Kind::ContextEvent(trace::ContextEvent { context, event: EVENT, waits: false }));
            script.call(Kind::ContextEvent(trace::ContextEvent { context: 1, event: EVENT, waits: true }));
        })
    };
    assert_eq!([1, 2].map(recorded_in), [false, true]);
}

#[test]
fn order_may_pass_through_another_process() {
    assert!(races([work()], |script| _ = script.on(OTHER_STREAM, wait())));
    assert!(!races([work()], |script| {
        script.call(Kind::EventShared(trace::EventShared { event: EVENT }));
        script.on(OTHER_STREAM, wait());
    }));
}

#[test]
fn a_node_that_signals_covers_only_the_nodes_before_it() {
    let value = Kind::StreamValue(trace::StreamValue { address: ELSEWHERE, waits: false });
    for signal in [record(), Kind::HostFunction(trace::HostFunction {}), value.clone()] {
        let between = |script: &mut Script| _ = script.on(OTHER_STREAM, wait());
        assert!(!races([work(), signal.clone()], between), "{signal:?} last");
        assert!(races([signal.clone(), work()], between), "{signal:?} first");
    }
    assert!(!races([work()], |script| _ = script.on(STREAM, value)));
}

#[test]
fn a_wait_node_covers_only_the_nodes_after_it() {
    for (nodes, fires) in [([wait(), work()], false), ([work(), wait()], true)] {
        let mut after_eager_work = with_graph(nodes.clone());
        after_eager_work.on(OTHER_STREAM, fill(INPUT, 64));
        after_eager_work.on(OTHER_STREAM, record());
        let mut after_a_graph = with_graph(nodes);
        after_a_graph.build(20, [fill(INPUT, 64), record()]);
        after_a_graph.instantiate(20);
        after_a_graph.replay(OTHER_STREAM, 20);
        for mut script in [after_eager_work, after_a_graph] {
            script.replay(STREAM, 10);
            assert_eq!(script.fires(RULE), fires);
        }
    }
}

#[test]
fn a_blocking_upload_from_pageable_memory_is_only_staged() {
    let upload = |destination| {
        Kind::Copy(trace::Copy { source: 0x5000, destination, bytes: 64, blocking: true, ..Default::default() })
    };
    for (uploads, severities) in [([ELSEWHERE, INPUT], vec![Warning]), ([INPUT, ELSEWHERE], vec![])] {
        let mut script = with_graph([work()]);
        uploads.into_iter().for_each(|destination| _ = script.on(LEGACY_STREAM, upload(destination)));
        script.replay(STREAM, 10);
        assert_eq!(script.severities(RULE), severities);
    }
}

#[test]
fn a_guessed_write_is_a_warning_and_one_of_several_mutable_pointers_is_no_evidence() {
    let severities = |name: &str, pointers: &[u64]| {
        let mut script = with_graph([]);
        [OUTPUT, ELSEWHERE].into_iter().for_each(|buffer| _ = script.on(STREAM, fill(buffer, 64)));
        script.call(sync(Scope::Context));
        let launch = script.kernel(name, [1; 3], pointers.iter().map(|it| small(it.to_le_bytes())).collect());
        for (graph, stream) in [(20, STREAM), (30, OTHER_STREAM)] {
            script.build(graph, [launch.clone()]);
            script.instantiate(graph);
            script.replay(stream, graph);
        }
        script.severities(RULE)
    };
    assert_eq!(severities("_Z4copyPfPKf", &[OUTPUT, INPUT]), [Warning]);
    assert_eq!(severities("_Z6lookupPfPKfS_", &[OUTPUT, INPUT, ELSEWHERE]), []);
}

#[test]
fn one_missing_wait_is_one_finding_and_two_are_two() {
    let mut script = with_graph([work()]);
    script.at(1).replay(STREAM, 10);
    script.at(2).on(OTHER_STREAM, fill(INPUT, 64));
    script.at(3).on(OTHER_STREAM, fill(OUTPUT, 64));
    assert_eq!(script.severities(RULE), [Error]);
    script.at(4).on(LEGACY_STREAM, fill(INPUT, 64));
    assert_eq!(script.severities(RULE), [Error, Error]);
}

#[test]
fn a_race_between_threads_names_both() {
    let mut script = with_graph([work()]);
    script.replay(STREAM, 10);
    script.on(OTHER_STREAM, fill(INPUT, 64)).thread = 2;
    let message = script.findings(RULE).remove(0).message;
    assert!(message.contains("from thread 1") && message.contains("from thread 2"), "{message}");
}

#[test]
fn a_race_is_still_found_after_thousands_of_threads_have_come_and_gone() {
    assert!(races([work()], |script| {
        for thread in 2..3000 {
            script.on(PER_THREAD_STREAM, fill(ELSEWHERE, 64)).thread = thread;
            script.on(PER_THREAD_STREAM, sync(Scope::Stream)).thread = thread;
        }
    }));
}

#[test]
fn too_many_busy_streams_lose_precision_and_coverage_says_so() {
    let mut script = with_graph([work()]);
    script.on(STREAM, fill(INPUT, 64));
    (2..3000).for_each(|thread| script.on(PER_THREAD_STREAM, fill(ELSEWHERE, 64)).thread = thread);
    script.replay(STREAM, 10);
    assert!(!script.fires(RULE));
    assert!(script.json()["coverage"]["limits"].to_string().contains("taken to have finished"));
}

#[test]
fn a_missing_wait_on_each_side_of_a_replay_is_two_findings() {
    let mut script = with_graph([work()]);
    script.at(1).on(OTHER_STREAM, fill(INPUT, 64));
    script.at(2).replay(STREAM, 10);
    script.at(3).on(OTHER_STREAM, copy(OUTPUT, ELSEWHERE, 64));
    assert_eq!(script.severities(RULE), [Error, Error]);
}

#[test]
fn a_destroyed_streams_work_stays_in_its_context() {
    assert!(!races([work()], |script| {
        script.on(STREAM, Kind::StreamDestroy(trace::StreamDestroy {}));
        script.on(0x300, fill(ELSEWHERE, 64)).context = 2;
        script.call(sync(Scope::Context));
    }));
}
