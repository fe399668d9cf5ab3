//! Graphs however they are made. In each test a node points to `OLD`, which is freed before the replay.

use graphwatch_protos::trace::{self, MemoryKind, event::Kind, node::Placement};
use proptest::prelude::*;

use crate::script::{BASE, OTHER_STREAM, STREAM, Script, copy, fill};

const OLD: u64 = BASE;
const NEW: u64 = BASE + 4096;

/// `make` starts from graph 10, whose node 11 writes `OLD`, and returns the executable graph to replay.
fn dangles(make: impl FnOnce(&mut Script) -> u64) -> bool {
    let mut script = Script::new();
    script.allocate(OLD, 256);
    script.allocate(NEW, 256);
    script.build(10, [fill(OLD, 64)]);
    let exec = make(&mut script);
    script.free(OLD);
    script.replay(STREAM, exec);
    script.fires("graph-use-after-free")
}

fn instantiated(script: &mut Script, graph: u64) -> u64 {
    script.instantiate(graph);
    graph
}

#[test]
fn an_executable_graph_is_a_copy() {
    assert!(dangles(|script| {
        script.instantiate(10);
        script.node(Placement::Changed, 0, 11, fill(NEW, 64));
        10
    }));
}

#[test]
fn an_update_repoints_it() {
    assert!(!dangles(|script| {
        script.instantiate(10);
        script.build(20, [fill(NEW, 64)]);
        script.call(Kind::GraphExecUpdate(trace::GraphExecUpdate { exec: 10, graph: 20 }));
        10
    }));
}

#[test]
fn a_clone_is_changed_apart_from_its_original() {
    for (replayed, fires) in [(10, true), (20, false)] {
        let make = |script: &mut Script| {
            script.call(Kind::GraphClone(trace::GraphClone { graph: 20, original: 10 }));
            script.call(Kind::NodeInClone(trace::NodeInClone { clone: 20, original: 11, node: 21 }));
            script.node(Placement::Changed, 0, 21, fill(NEW, 64));
            instantiated(script, replayed)
        };
        assert_eq!(dangles(make), fires, "graph {replayed}");
    }
}

#[test]
fn a_child_outlives_the_graph_that_it_was_copied_from() {
    assert!(dangles(|script| {
        script.build(20, [Kind::ChildGraph(trace::ChildGraph { graph: 10 })]);
        script.call(Kind::GraphDestroy(trace::GraphDestroy { graph: 10 }));
        instantiated(script, 20)
    }));
}

#[test]
fn a_conditional_body_may_never_run() {
    assert!(!dangles(|script| {
        script.build(20, [Kind::Conditional(trace::Conditional { bodies: vec![30] })]);
        script.node(Placement::Added, 30, 31, fill(OLD, 64));
        instantiated(script, 20)
    }));
}

#[test]
fn a_disabled_node_touches_nothing() {
    assert!(!dangles(|script| {
        script.instantiate(10);
        script.call(Kind::NodeEnable(trace::NodeEnable { exec: 10, node: 11, enabled: false }));
        10
    }));
}

#[test]
fn a_reused_handle_is_a_new_graph() {
    assert!(!dangles(|script| {
        script.instantiate(10);
        script.call(Kind::GraphExecDestroy(trace::GraphExecDestroy { exec: 10 }));
        script.call(Kind::GraphDestroy(trace::GraphDestroy { graph: 10 }));
        script.build(10, [fill(NEW, 64)]);
        instantiated(script, 10)
    }));
}

#[test]
fn a_memory_node_allocates_again_at_each_replay() {
    const OWN: u64 = BASE + 8192;
    assert!(!dangles(|script| {
        let allocation = trace::Alloc { kind: MemoryKind::StreamOrdered.into(), address: OWN, bytes: 256 };
        script.build(20, [Kind::Alloc(allocation), fill(OWN, 64)]);
        script.instantiate(20);
        script.replay(STREAM, 20);
        script.free(OWN);
        20
    }));
}

#[test]
fn a_change_to_a_node_of_unknown_handle_casts_doubt_on_a_clone() {
    for (replayed, fires) in [(10, true), (20, false)] {
        let make = |script: &mut Script| {
            script.call(Kind::GraphClone(trace::GraphClone { graph: 20, original: 10 }));
            script.node(Placement::Changed, 0, 99, fill(NEW, 64));
            instantiated(script, replayed)
        };
        assert_eq!(dangles(make), fires, "graph {replayed}");
    }
}

#[test]
fn a_moved_child_is_changed_through_its_own_handles() {
    assert!(!dangles(|script| {
        script.build(20, [Kind::ChildGraph(trace::ChildGraph { graph: 10 })]);
        script.on(0, Kind::ChildGraphHandle(trace::ChildGraphHandle { node: 21, graph: 10 })).continued = true;
        script.node(Placement::Changed, 0, 11, fill(NEW, 64));
        instantiated(script, 20)
    }));
}

#[test]
fn a_node_that_kernels_may_update_is_not_believed() {
    assert!(!dangles(|script| {
        script.call(Kind::NodeUpdatableOnDevice(trace::NodeUpdatableOnDevice { node: 11 }));
        instantiated(script, 10)
    }));
}

#[test]
fn a_batch_of_copies_is_one_node_and_is_replaced_whole() {
    for is_replaced in [false, true] {
        let make = |script: &mut Script| {
            script.build(20, [fill(NEW, 64)]);
            let node = trace::Node { placement: Placement::Added.into(), handle: 21, graph: 20, ..Default::default() };
            let second = script.on(0, fill(OLD, 64));
            (second.node, second.continued) = (Some(node.into()), true);
            script.instantiate(20);
            if is_replaced {
                script.node(Placement::ChangedInExec, 20, 21, fill(NEW, 64));
            }
            20
        };
        assert_eq!(dangles(make), !is_replaced);
    }
}

#[test]
fn a_recapture_replaces_the_nodes() {
    assert!(!dangles(|script| {
        script.capture(10, |script| _ = script.on(STREAM, fill(NEW, 64)));
        10
    }));
}

#[test]
fn work_that_the_driver_calls_captured_is_a_node_on_any_stream() {
    assert!(dangles(|script| {
        script.on(STREAM, Kind::CaptureBegin(trace::CaptureBegin { graph: 20, capture_id: 7, ..Default::default() }));
        let node = trace::Node { handle: 21, capture_id: 7, ..Default::default() };
        script.on(OTHER_STREAM, fill(OLD, 64)).node = Some(node.into());
        script.on(STREAM, Kind::CaptureEnd(trace::CaptureEnd { graph: 20 }));
        instantiated(script, 20)
    }));
}

#[test]
fn another_graph_may_read_a_memory_node_only_between_its_replay_and_its_free() {
    const OWN: u64 = BASE + 8192;
    for is_replayed_again in [false, true] {
        let make = |script: &mut Script| {
            let allocation = trace::Alloc { kind: MemoryKind::StreamOrdered.into(), address: OWN, bytes: 256 };
            script.build(20, [Kind::Alloc(allocation), fill(OWN, 64)]);
            script.build(30, [copy(OWN, NEW, 64)]);
            [20, 30].into_iter().for_each(|graph| script.instantiate(graph));
            [20, 30].into_iter().for_each(|graph| script.replay(STREAM, graph));
            script.free(OWN);
            if is_replayed_again {
                script.replay(STREAM, 20);
            }
            30
        };
        assert_eq!(dangles(make), !is_replayed_again);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Three nodes write slots of two arenas. A read of one slot on another stream races only with a node that is there.
    #[test]
    fn updates_move_exactly_the_nodes_that_they_name(
        updates in prop::collection::vec((0..3usize, 0..6u64, any::<bool>()), 0..16),
        read in 0..6u64,
    ) {
        let address = |slot: u64| [OLD, NEW][slot as usize % 2] + 64 * (slot / 2);
        let (mut script, mut slots) = (Script::new(), [0, 0, 2]);
        [OLD, NEW].into_iter().for_each(|arena| script.allocate(arena, 256));
        script.build(10, slots.map(|slot| fill(address(slot), 64)));
        script.instantiate(10);
        for (node, slot, is_replayed) in updates {
            slots[node] = slot;
            script.node(Placement::ChangedInExec, 10, 11 + node as u64, fill(address(slot), 64));
            if is_replayed {
                script.replay(STREAM, 10);
            }
        }
        script.replay(STREAM, 10);
        script.on(OTHER_STREAM, fill(address(read), 64));
        prop_assert_eq!(script.fires("unsynchronized-replay"), slots.contains(&read));
    }
}

#[test]
fn a_moved_childs_memory_node_allocates_again_too() {
    const OWN: u64 = BASE + 8192;
    assert!(!dangles(|script| {
        let allocation = trace::Alloc { kind: MemoryKind::StreamOrdered.into(), address: OWN, bytes: 256 };
        script.build(20, [Kind::Alloc(allocation), fill(OWN, 64)]);
        script.build(30, [Kind::ChildGraph(trace::ChildGraph { graph: 20 })]);
        script.instantiate(30);
        script.replay(STREAM, 30);
        script.free(OWN);
        30
    }));
}
