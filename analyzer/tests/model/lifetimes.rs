//! Freed and remapped memory under graphs: identity is the lifetime, not the address.

use graphwatch_protos::trace::{self, MemoryKind, event::Kind, node::Placement};
use proptest::prelude::*;

use crate::script::{BASE, STREAM, Script, copy, fill};

const RULE: &str = "graph-use-after-free";
const SLOTS: usize = 4;

#[derive(Clone, Debug)]
enum Op {
    Reallocate(usize),
    Repoint { graph: usize, node: usize, slot: usize },
    Replay(usize),
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        1 => (0..SLOTS).prop_map(Op::Reallocate),
        3 => (0..2usize, 0..2usize, 0..SLOTS).prop_map(|(graph, node, slot)| Op::Repoint { graph, node, slot }),
        2 => (0..2usize).prop_map(Op::Replay),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_replay_is_reported_exactly_when_a_node_outlives_its_allocation(program in prop::collection::vec(op(), 1..24)) {
        let address = |slot: usize| BASE + ((slot as u64) << 20);
        let handle = |graph: usize| 10 + 10 * graph as u64;
        let mut script = Script::new();
        let mut lives = [0; SLOTS];
        let mut nodes = [[(0, 0), (1, 0)], [(1, 0), (2, 0)]];
        (0..SLOTS).for_each(|slot| script.allocate(address(slot), 256));
        for (graph, pointers) in nodes.iter().enumerate() {
            script.build(handle(graph), pointers.map(|(slot, _)| fill(address(slot), 64)));
            script.instantiate(handle(graph));
        }
        let mut dangles = false;
        for op in program {
            match op {
                Op::Reallocate(slot) => {
                    lives[slot] += 1;
                    script.free(address(slot));
                    script.allocate(address(slot), 256 * (1 + lives[slot]));
                }
                Op::Repoint { graph, node, slot } => {
                    nodes[graph][node] = (slot, lives[slot]);
                    script.node(Placement::ChangedInExec, handle(graph), handle(graph) + 1 + node as u64, fill(address(slot), 64));
                }
                Op::Replay(graph) => {
                    dangles |= nodes[graph].iter().any(|&(slot, life)| lives[slot] != life);
                    script.replay(STREAM, handle(graph));
                }
            }
        }
        prop_assert_eq!(script.fires(RULE), dangles);
    }
}

/// A graph reads a filled range, which is then unmapped; `wake` does the rest before the next replay.
fn after_sleep(wake: impl FnOnce(&mut Script)) -> bool {
    const OUT: u64 = BASE + (1 << 30);
    let mut script = Script::new();
    script.allocate(OUT, 4096);
    script.call(Kind::Alloc(trace::Alloc { kind: MemoryKind::Reservation.into(), address: BASE, bytes: 4096 }));
    for handle in [1, 2] {
        script.call(Kind::BackingCreate(trace::BackingCreate { handle, bytes: 4096, imported: false }));
    }
    script.call(map(1));
    script.on(STREAM, fill(BASE, 4096));
    script.capture(10, |script| _ = script.on(STREAM, copy(BASE, OUT, 4096)));
    script.replay(STREAM, 10);
    script.call(Kind::Unmap(trace::Unmap { address: BASE, bytes: 4096 }));
    wake(&mut script);
    script.replay(STREAM, 10);
    script.fires(RULE)
}

fn map(handle: u64) -> Kind {
    Kind::Map(trace::Map { address: BASE, bytes: 4096, handle })
}

#[test]
fn a_range_keeps_its_contents_only_with_its_backing() {
    assert!(after_sleep(|_| {}), "still unmapped");
    assert!(after_sleep(|script| script.call(map(2))), "new memory");
    assert!(!after_sleep(|script| script.call(map(1))), "the same memory");
    let refill = |script: &mut Script| {
        script.call(map(2));
        script.on(STREAM, fill(BASE, 4096));
    };
    assert!(!after_sleep(refill), "new memory, refilled");
}

#[test]
fn a_lost_event_holds_the_rule_back() {
    let mut script = Script::new();
    script.allocate(BASE, 256);
    script.capture(10, |script| _ = script.on(STREAM, fill(BASE, 64)));
    script.free(BASE);
    let mut lossy = script.clone();
    lossy.call(Kind::Lost(trace::Lost { events: 1 }));
    script.replay(STREAM, 10);
    lossy.replay(STREAM, 10);
    assert_eq!((script.fires(RULE), lossy.fires(RULE)), (true, false));
}

#[test]
fn destroying_a_context_frees_its_memory_and_no_other() {
    for (context, fires) in [(1, true), (2, false)] {
        let mut script = Script::new();
        script.allocate(BASE, 256);
        script.capture(10, |script| _ = script.on(STREAM, fill(BASE, 64)));
        script.call(Kind::ContextDestroy(trace::ContextDestroy { context }));
        script.replay(STREAM, 10);
        assert_eq!(script.fires(RULE), fires, "context {context}");
    }
}
