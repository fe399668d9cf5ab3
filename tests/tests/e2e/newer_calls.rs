//! What the trace says about the calls of recent CUDA releases.

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::node::Placement;
use graphwatch_protos::trace::*;
use graphwatch_tests::{Process, Run};

fn record<const PRINTED: usize>(scenario: &str) -> (Process, [u64; PRINTED]) {
    Run::program("recorder/newer_calls").arg(scenario).succeed().process_and_numbers()
}

fn kinds_of(process: &Process, symbol: &str) -> Vec<Kind> {
    process.calls(symbol).into_iter().filter_map(|event| event.kind.clone()).collect()
}

/// Destination, source, bytes, rows and the two pitches.
fn copies_of(process: &Process, symbol: &str) -> Vec<[u64; 6]> {
    let copy = |kind| match kind {
        Kind::Copy(it) => Some([it.destination, it.source, it.bytes, it.rows, it.destination_pitch, it.source_pitch]),
        _ => None,
    };
    kinds_of(process, symbol).into_iter().filter_map(copy).collect()
}

#[test]
fn a_green_context_has_one_id_for_its_streams_its_events_and_its_end() {
    let (process, [event]) = record("green_context");
    let created = process.calls("cuGreenCtxCreate")[0];
    let (primary, Some(Kind::GreenContext(GreenContext { context: green }))) = (created.context, created.kind.clone())
    else {
        panic!("{created:?}")
    };
    assert!(green != primary && process.contexts.contains_key(&green));
    assert_eq!(["cuGreenCtxStreamCreate", "cuMemAlloc_v2"].map(|call| process.calls(call)[0].context), [green; 2]);
    let ordering = process.kinds().filter(|kind| matches!(kind, Kind::ContextEvent(_))).cloned();
    let expected = [(green, false), (primary, true), (primary, false), (green, true)]
        .map(|(context, waits)| Kind::ContextEvent(ContextEvent { context, event, waits }));
    assert_eq!(ordering.collect::<Vec<_>>(), expected);
    assert_eq!(kinds_of(&process, "cuGreenCtxDestroy"), [Kind::ContextDestroy(ContextDestroy { context: green })]);
}

#[test]
fn a_launchs_attributes_follow_it_as_events() {
    let (process, [programmatic, completion, node]) = record("launch_attributes");
    let launch = process.calls("cuLaunchKernelEx");
    let places: Vec<_> =
        launch.iter().map(|event| (event.continued, event.node.as_ref().map(|it| it.handle))).collect();
    assert_eq!(places, [(false, Some(node)), (true, Some(0)), (true, Some(0)), (true, None)]);
    assert_eq!(process.arguments(launch[0]).parameters.len(), 3);
    let record = |event| Kind::EventRecord(EventRecord { event, external: false });
    let updatable = Kind::NodeUpdatableOnDevice(NodeUpdatableOnDevice { node });
    assert_eq!(
        kinds_of(&process, "cuLaunchKernelEx")[1..],
        [record(programmatic), record(completion), updatable.clone()]
    );
    assert_eq!(kinds_of(&process, "cuGraphKernelNodeSetAttribute"), [updatable]);
}

#[test]
fn newer_forms_of_stream_work_read_like_the_older_ones() {
    let (process, [to, from]) = record("stream_work");
    assert_eq!(kinds_of(&process, "cuLaunchHostFunc_v2"), [Kind::HostFunction(HostFunction {})]);
    assert_eq!(copies_of(&process, "cuMemcpyWithAttributesAsync"), [[to, from, 48, 0, 0, 0]]);
    let reduction = Kind::StreamValue(StreamValue { address: to + 8, waits: false });
    assert_eq!(kinds_of(&process, "cuStreamBatchMemOp_v2"), [reduction]);
}

#[test]
fn a_volume_with_gaps_is_written_as_the_fewest_exact_planes() {
    let (process, [to, from]) = record("stream_work");
    let slabs = [[to, from, 16, 3, 32, 16], [to + 8 * 32, from + 3 * 16, 16, 3, 32, 16]];
    assert_eq!(copies_of(&process, "cuMemcpy3DWithAttributesAsync"), slabs);
    assert_eq!(copies_of(&process, "cuMemcpy3DAsync_v2"), [[to + 7 * 64, from, 64, 20, 8 * 64, 64]]);
}

#[test]
fn batched_copy_nodes_and_moved_children_are_described() {
    let (process, [to, from, batch, node, graph]) = record("nodes");
    let first = [to, from, 8, 0, 0, 0];
    let added = [first, [to + 64, from + 64, 16, 0, 0, 0], [0, from, 24, 0, 0, 0]];
    assert_eq!(copies_of(&process, "cuGraphAddNode_v3"), added);
    assert_eq!(copies_of(&process, "cuGraphNodeSetParams_v2"), [first, [to + 64, from + 64, 32, 0, 0, 0]]);
    for changed in process.calls("cuGraphNodeSetParams_v2") {
        assert_eq!(
            changed.node.as_ref().map(|node| (node.placement(), node.handle)),
            Some((Placement::Changed, batch))
        );
    }
    let moved = [Kind::ChildGraph(ChildGraph { graph }), Kind::ChildGraphHandle(ChildGraphHandle { node, graph })];
    assert_eq!(kinds_of(&process, "cuGraphAddNode_v3")[3..], moved);
}

#[test]
fn a_recapture_fills_its_graph_afresh() {
    let (process, [graph]) = record("recapture");
    let [Kind::CaptureBegin(begin)] = kinds_of(&process, "cuStreamBeginRecaptureToGraph")[..] else { panic!() };
    assert_eq!((begin.graph, begin.into_existing, begin.mode()), (graph, false, CaptureMode::Relaxed));
    assert_eq!(process.calls("cuLaunchKernel")[0].node.as_ref().map(|node| node.capture_id), Some(begin.capture_id));
}

#[test]
fn exported_and_imported_events_are_marked() {
    let (process, events) = record::<2>("shared_events");
    let shared = process.kinds().filter(|kind| matches!(kind, Kind::EventShared(_))).cloned();
    assert_eq!(shared.collect::<Vec<_>>(), events.map(|event| Kind::EventShared(EventShared { event })));
}

#[test]
fn coverage_names_a_call_that_is_not_modelled_and_a_version_that_has_no_hook() {
    let finished = Run::program("recorder/newer_calls").arg("unmodelled").succeed();
    let limits = finished.analyze().json["coverage"]["limits"].to_string();
    for call in ["cuMemDiscardBatchAsync", "cuMemsetD8Async_v99"] {
        assert_eq!(limits.matches(call).count(), 1, "{limits}");
    }
}
