//! Private pools against a map of the last writer of every block.

use proptest::prelude::*;

use crate::script::{BASE, STREAM, Script, copy, fill};

const GRAPHS: usize = 4;
const POOL: u64 = BASE + (1 << 30);
const BLOCK: u64 = 512;

#[derive(Clone, Debug)]
enum Op {
    Replay(usize),
    Read(usize),
    Write(usize),
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![4 => (0..GRAPHS).prop_map(Op::Replay), 3 => (0..GRAPHS).prop_map(Op::Read), 1 => (0..GRAPHS).prop_map(Op::Write)]
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Graph N's output is block N, and its temporary covers some blocks above that, where later outputs will be.
    #[test]
    fn a_read_is_reported_exactly_when_it_finds_a_temporary(
        temporaries in prop::array::uniform4((1..3usize, 1..3usize)),
        program in prop::collection::vec(op(), 1..16),
    ) {
        let block = |index: usize| POOL + index as u64 * BLOCK;
        let mut script = Script::new();
        script.allocate(BASE, 4096);
        script.allocate(POOL, 1 << 20);
        for (graph, (gap, blocks)) in temporaries.into_iter().enumerate() {
            script.capture(10 + graph as u64, |script| {
                script.allocate_tensor(block(graph + gap), blocks as u64 * BLOCK);
                script.on(STREAM, fill(block(graph + gap), blocks as u64 * BLOCK));
                script.allocate_tensor(block(graph), BLOCK);
                script.on(STREAM, copy(block(graph + gap), block(graph), BLOCK));
                script.free_tensor(block(graph + gap));
            });
        }
        let (mut produced, mut spoilt, mut misread) = ([false; GRAPHS], [false; 2 * GRAPHS], false);
        for op in program {
            match op {
                Op::Replay(graph) => {
                    let (gap, blocks) = temporaries[graph];
                    spoilt[graph + gap..][..blocks].fill(true);
                    (produced[graph], spoilt[graph]) = (true, false);
                    script.replay(STREAM, 10 + graph as u64);
                }
                Op::Write(graph) => {
                    (produced[graph], spoilt[graph]) = (true, false);
                    script.on(STREAM, fill(block(graph), BLOCK));
                }
                Op::Read(graph) => {
                    misread |= produced[graph] && spoilt[graph];
                    script.on(STREAM, copy(block(graph), BASE, BLOCK));
                }
            }
        }
        prop_assert_eq!(script.fires("pool-conflict"), misread);
        prop_assert!(!script.fires("graph-use-after-free"));
    }
}

#[test]
fn a_pointer_into_a_live_temporary_does_not_mean_the_freed_output_that_started_there() {
    let mut script = Script::new();
    script.allocate(BASE, 4096);
    script.allocate(POOL, 1 << 20);
    script.capture(10, |script| {
        script.allocate_tensor(POOL + BLOCK, BLOCK);
        script.on(STREAM, fill(POOL + BLOCK, BLOCK));
    });
    script.free_tensor(POOL + BLOCK);
    script.capture(20, |script| {
        script.allocate_tensor(POOL, 4 * BLOCK);
        script.on(STREAM, fill(POOL, 4 * BLOCK));
        script.on(STREAM, copy(POOL + BLOCK, BASE, BLOCK));
        script.free_tensor(POOL);
    });
    [10, 20, 20].into_iter().for_each(|graph| script.replay(STREAM, graph));
    assert!(!script.fires("pool-conflict"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Graph 10 has a temporary under the output of graph 11, which graphs 12 and 13 read.
    #[test]
    fn a_graph_that_reads_is_reported_exactly_when_it_finds_a_temporary(program in prop::collection::vec(9..14u64, 1..24)) {
        let mut script = Script::new();
        script.allocate(BASE, 4096);
        script.allocate(POOL, 1 << 20);
        for graph in [10, 11] {
            script.capture(graph, |script| {
                script.allocate_tensor(POOL, 2 * BLOCK);
                script.on(STREAM, fill(POOL, BLOCK));
                if graph == 10 {
                    script.free_tensor(POOL);
                }
            });
        }
        script.allocate_tensor(POOL + 2 * BLOCK, BLOCK);
        for graph in [12, 13] {
            script.capture(graph, |script| script.compute("add", BASE, &[POOL, POOL + 2 * BLOCK]));
        }
        let (mut produced, mut spoilt, mut misread) = (false, false, false);
        for graph in program {
            match graph {
                9 | 11 => (produced, spoilt) = (true, false),
                10 => spoilt = true,
                _ => misread |= produced && spoilt,
            }
            match graph {
                9 => _ = script.on(STREAM, fill(POOL, BLOCK)),
                _ => script.replay(STREAM, graph),
            }
        }
        prop_assert_eq!(script.fires("pool-conflict"), misread);
    }
}

#[test]
fn saving_a_whole_segment_reads_no_one_value() {
    let mut script = Script::new();
    [BASE, POOL].into_iter().for_each(|segment| script.allocate(segment, 1 << 20));
    for graph in [10, 20] {
        script.capture(graph, |script| {
            script.allocate_tensor(POOL, BLOCK);
            script.on(STREAM, fill(POOL, BLOCK));
            if graph == 10 {
                script.free_tensor(POOL);
            }
        });
    }
    [20, 10].into_iter().for_each(|graph| script.replay(STREAM, graph));
    for (bytes, fires) in [(1 << 20, false), (BLOCK, true)] {
        script.on(STREAM, copy(POOL, BASE, bytes));
        assert_eq!(script.fires("pool-conflict"), fires, "{bytes} bytes");
    }
}

#[test]
fn a_small_output_may_be_dropped_in_a_pool_that_was_first_used_eagerly() {
    let mut script = Script::new();
    script.allocate(POOL, 1 << 20);
    script.allocate_tensor(POOL, BLOCK);
    script.free_tensor(POOL);
    script.capture(10, |script| {
        script.allocate_tensor(POOL, BLOCK);
        script.on(STREAM, fill(POOL, BLOCK));
    });
    script.free_tensor(POOL);
    script.replay(STREAM, 10);
    assert!(!script.fires("graph-use-after-free"));
}
