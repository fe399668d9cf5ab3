//! What the trace says about each family of driver calls.

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::node::Placement;
use graphwatch_protos::trace::{CaptureMode, Event};
use graphwatch_tests::{Process, Run};

fn record<const PRINTED: usize>(scenario: &str) -> (Process, [u64; PRINTED]) {
    Run::program("recorder/calls").arg(scenario).succeed().process_and_numbers()
}

fn launches(process: &Process) -> Vec<&Event> {
    process.events.iter().filter(|event| matches!(event.kind, Some(Kind::Launch(_)))).collect()
}

#[test]
fn small_parameters_are_kept_whole_and_large_ones_only_for_their_pointers() {
    let (process, [pointer]) = record("arguments");
    let launches = launches(&process);
    let arguments = process.arguments(launches[0]);
    assert_eq!(process.kernel(launches[0]), "mixed");
    assert_eq!((&arguments.grid[..], &arguments.block[..]), (&[2, 3, 4][..], &[5, 6, 7][..]));
    let [small, large] = &arguments.parameters[..] else { panic!("{arguments:?}") };
    assert_eq!(small.value, 7u32.to_le_bytes());
    assert_eq!((large.size, &large.pointer_offsets[..], &large.pointers[..]), (128, &[24][..], &[pointer][..]));
    // However they were passed, and whatever else the large one held.
    assert_eq!(launches.iter().map(|launch| process.arguments(launch).id).collect::<Vec<_>>(), [arguments.id; 3]);
}

#[test]
fn what_the_recorder_makes_the_driver_log_reaches_neither_the_trace_nor_the_program() {
    let (process, [after_launch, after_mistake]) = record("own_log");
    assert!(after_launch == 0 && after_mistake > 0);
    assert_eq!(process.kinds().filter(|kind| matches!(kind, Kind::DriverLog(_))).count() as u64, after_mistake);
}

#[test]
fn a_layout_dies_with_its_library() {
    let (process, []) = record("reused_handle");
    let described = |launch| (process.kernel(launch), process.arguments(launch).parameters.len());
    assert_eq!(launches(&process).into_iter().map(described).collect::<Vec<_>>(), [("_Z5scalePfPKfi", 3), ("bare", 0)]);
    let loads = process.kinds().filter_map(|kind| match kind {
        Kind::ModuleLoad(load) => Some((load.embedded, load.caller.ends_with("/calls"))),
        _ => None,
    });
    assert_eq!(loads.collect::<Vec<_>>(), [(true, true), (false, true)]);
}

#[test]
fn captured_work_names_its_node() {
    let (process, [graph, allocation, launch, free]) = record("capture");
    let Some(Kind::CaptureBegin(begin)) = &process.calls("cuStreamBeginCapture_v2")[0].kind else { panic!() };
    assert_eq!((begin.mode(), begin.graph), (CaptureMode::ThreadLocal, graph));
    let captured = process.events.iter().filter_map(|event| Some((process.api(event), event.node.as_ref()?)));
    let captured: Vec<_> = captured.map(|(api, node)| (api, node.handle, node.capture_id)).collect();
    let expected =
        [("cuMemAllocAsync", allocation), ("cuLaunchKernel", launch), ("cuEventRecord", 0), ("cuMemFreeAsync", free)];
    assert_eq!(captured, expected.map(|(api, node)| (api, node, begin.capture_id)));
    assert_eq!(launches(&process).len(), 2);
}

#[test]
fn a_failed_release_stands_once_after_its_log_line() {
    let (process, []) = record("failed_release");
    assert_eq!(process.calls("cuMemFree_v2").iter().map(|free| free.result).collect::<Vec<_>>(), [900]);
    let at = process.events.iter().position(|event| event.result != 0).unwrap();
    assert!(matches!(&process.events[at - 1].kind, Some(Kind::DriverLog(log)) if log.message.contains("capture")));
}

#[test]
fn explicit_nodes_carry_their_place_and_their_work() {
    let (process, [buffer, launch, exec]) = record("explicit_graph");
    let added = process.calls("cuGraphAddMemcpyNode")[0];
    let (Some(node), Some(Kind::Copy(copy))) = (&added.node, &added.kind) else { panic!("{added:?}") };
    assert_eq!((node.placement(), &node.dependencies[..]), (Placement::Added, &[launch][..]));
    assert_eq!((copy.source, copy.source_pitch, copy.bytes, copy.rows), (buffer + 2 * 64 + 4, 64, 16, 3));

    let changed = process.calls("cuGraphExecKernelNodeSetParams_v2")[0];
    let node = changed.node.as_ref().unwrap();
    assert_eq!((node.placement(), node.handle, node.exec), (Placement::ChangedInExec, launch, exec));
    assert_eq!(process.arguments(changed).parameters[2].value, 2u32.to_le_bytes());
}

#[test]
fn a_context_that_is_reset_starts_a_new_life() {
    let (process, []) = record("context_reset");
    let [before, after] = process.calls("cuMemAlloc_v2")[..] else { panic!() };
    assert!(before.context != 0 && after.context != 0 && before.context != after.context);
    assert!(process.kinds().any(|kind| matches!(kind, Kind::ContextDestroy(end) if end.context == before.context)));
}

#[test]
fn cached_native_stacks_tell_call_sites_apart() {
    let (process, []) = record("call_sites");
    let stacks: Vec<_> = launches(&process).into_iter().map(|launch| process.native_stack(launch)).collect();
    assert_ne!(stacks[0], stacks[1]);
    assert_eq!(stacks[..2], stacks[2..]);
    assert!(stacks[0][0].0.ends_with("/calls"), "{:?}", stacks[0]);
}
