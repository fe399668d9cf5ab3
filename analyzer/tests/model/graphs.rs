//! Graphs however they are made. In each test a node points to `OLD`, which is freed before the replay.

use graphwatch_protos::trace::{self, MemoryKind, event::Kind, node::Placement};

use crate::script::{BASE, STREAM, Script, fill};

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
