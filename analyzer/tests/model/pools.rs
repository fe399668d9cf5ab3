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
