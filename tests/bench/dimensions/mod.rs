//! Traces that are large in one way each. Their length is in proportion to their size.

mod script;
mod training;

use std::path::Path;

use graphwatch_protos::trace::{self, event::Kind, host_sync::Scope, node::Placement};
use script::{BASE, STREAM, Script, allocate_block, block, copy, free_block};

pub struct Dimension {
    pub name: &'static str,
    pub size: u64,
    pub unit: &'static str,
    pub with_timeline: bool,
    pub write: fn(&Path, u64),
}

const fn dimension(name: &'static str, size: u64, unit: &'static str, write: fn(&Path, u64)) -> Dimension {
    Dimension { name, size, unit, with_timeline: false, write }
}

pub const DIMENSIONS: &[Dimension] = &[
    dimension("length", 1_000_000, "events of training", |path, events| training::write(path, 1, events)),
    dimension("allocations", 10_000, "live at once", allocations),
    dimension("streams", 1000, "live at once", streams),
    dimension("events", 50_000, "CUDA events, live at once", events),
    dimension("graphs", 1000, "of 20 nodes, in one pool", |path, graphs| serving(path, graphs, 20, 20 * graphs)),
    dimension("nodes", 1000, "in each of 20 graphs", |path, nodes| serving(path, 20, nodes, 20 * nodes)),
    dimension("updates", 1000, "nodes, each updated 10 times", updates),
    Dimension {
        with_timeline: true,
        ..dimension("ranks", 100, "in one file, with the timeline", |path, ranks| training::write(path, ranks, 0))
    },
];

/// Driver allocations with a block in each. All are made, then each is copied to, then all are freed.
fn allocations(path: &Path, count: u64) {
    let mut script = Script::default();
    for address in (0..count).map(block) {
        script.allocate(address, 512);
        script.call(allocate_block(address));
    }
    for destination in (0..count).map(block) {
        let source = block(script.random(count));
        script.call(copy(source, destination));
    }
    for address in (0..count).map(block) {
        script.call(free_block(address));
        script.call(Kind::Free(trace::Free { address, ..Default::default() }));
    }
    script.write(path);
}

/// In each round, every stream forks from the main one, works on a buffer of its own, and joins it. A replay follows.
fn streams(path: &Path, count: u64) {
    const ROUNDS: u64 = 10;
    let mut script = Script::with_one_graph();
    for stream in 1..=count {
        script.on(STREAM + stream, Kind::StreamCreate(trace::StreamCreate { non_blocking: true }));
        script.allocate(block(2 + stream), 512);
    }
    for _ in 0..ROUNDS {
        for stream in 1..=count {
            script.order(STREAM, 1, STREAM + stream);
            script.on(STREAM + stream, copy(block(1), block(2 + stream)));
            script.order(STREAM + stream, 2, STREAM);
        }
        script.replay(1);
        script.call(Kind::HostSync(trace::HostSync::default()));
    }
    script.write(path);
}

/// Each event is recorded after a replay and waited for on a second stream. Then all are synchronized and destroyed.
fn events(path: &Path, count: u64) {
    let mut script = Script::with_one_graph();
    script.on(STREAM + 1, Kind::StreamCreate(trace::StreamCreate { non_blocking: true }));
    for event in 1..=count {
        script.replay(1);
        script.order(STREAM, event, STREAM + 1);
    }
    for event in 1..=count {
        script.call(Kind::HostSync(trace::HostSync { scope: Scope::Event.into(), event, query: false }));
        script.call(Kind::EventDestroy(trace::EventDestroy { event }));
    }
    script.write(path);
}

/// Graphs in one pool, each a chain through temporaries from a shared input to an output of its own. Each replay is of
/// a graph chosen at random, after a write to the input and before a read of its output.
fn serving(path: &Path, graphs: u64, nodes: u64, replays: u64) {
    let (input, eager) = (BASE - 1024, BASE - 512);
    let mut script = Script::default();
    script.allocate(input, 1024);
    script.allocate(BASE, 1 << 30);
    script.call(allocate_block(input));
    script.call(allocate_block(eager));
    for graph in 1..=graphs {
        script.capture(graph, |script| {
            let mut source = input;
            for node in (0..nodes).rev() {
                let destination = if node == 0 { block(graph) } else { block(graph + 1 + node % 64) };
                script.call(allocate_block(destination));
                script.call(copy(source, destination));
                if source != input {
                    script.call(free_block(source));
                }
                source = destination;
            }
        });
    }
    for _ in 0..replays {
        let graph = 1 + script.random(graphs);
        script.call(copy(eager, input));
        script.replay(graph);
        script.call(copy(block(graph), eager));
    }
    script.write(path);
}

/// One graph, built node by node. Before each replay, one node's parameters are set again.
fn updates(path: &Path, nodes: u64) {
    const ROUNDS: u64 = 10;
    let mut script = Script::default();
    let set_node = |script: &mut Script, placement: Placement, handle| {
        let node = trace::Node { placement: placement.into(), handle, graph: 1, exec: 1, ..Default::default() };
        script.on(0, copy(block(handle - 1), block(handle))).node = Some(node.into());
    };
    (0..=nodes).for_each(|buffer| script.allocate(block(buffer), 512));
    script.call(Kind::GraphCreate(trace::GraphCreate { graph: 1 }));
    (1..=nodes).for_each(|handle| set_node(&mut script, Placement::Added, handle));
    script.instantiate(1);
    for handle in (0..ROUNDS).flat_map(|_| 1..=nodes) {
        set_node(&mut script, Placement::ChangedInExec, handle);
        script.replay(1);
    }
    script.write(path);
}
