//! Freed and remapped memory under graphs: identity is the lifetime, not the address.

use graphwatch_analyzer::finding::Severity;
use graphwatch_protos::trace::{self, Allocator, MemoryKind, event::Kind, node::Placement};
use proptest::prelude::*;

use crate::script::{BASE, STREAM, Script, copy, fill};

const RULE: &str = "graph-use-after-free";
const OUT: u64 = BASE + (1 << 30);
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
                    script.allocate(address(slot), 256 << (lives[slot] / 2));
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

/// `BASE` is mapped to the first of two backings.
fn mapped() -> Script {
    let mut script = Script::new();
    script.allocate(OUT, 4096);
    script.call(Kind::Alloc(trace::Alloc { kind: MemoryKind::Reservation.into(), address: BASE, bytes: 4096 }));
    for handle in [1, 2] {
        script.call(Kind::BackingCreate(trace::BackingCreate { handle, bytes: 4096, imported: false }));
    }
    script.call(map(1));
    script
}

/// A graph reads a filled range, which is then unmapped; `wake` does the rest before the next replay.
fn after_sleep(wake: impl FnOnce(&mut Script)) -> bool {
    let mut script = mapped();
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

/// Two tensors share a mapping and are read by a graph. `restore` runs after the mapping has come back empty.
fn two_weights_after_sleep(restore: impl FnOnce(&mut Script)) -> Script {
    let mut script = mapped();
    for (line, address, bytes) in [(1, BASE, 1024), (2, BASE + 1024, 2048)] {
        script.at(line).allocate_tensor(address, bytes);
        script.on(STREAM, fill(address, bytes));
    }
    script.at(3).capture(10, |script| script.compute("add", OUT, &[BASE, BASE + 1024]));
    script.call(Kind::Unmap(trace::Unmap { address: BASE, bytes: 4096 }));
    script.call(map(2));
    restore(&mut script);
    script.replay(STREAM, 10);
    script
}

#[test]
fn one_copy_restores_every_tensor_in_its_range() {
    assert!(!two_weights_after_sleep(|script| _ = script.on(STREAM, fill(BASE, 4096))).fires(RULE));
}

#[test]
fn a_lost_weight_is_named_with_its_size_and_allocation() {
    let findings = two_weights_after_sleep(|script| _ = script.on(STREAM, fill(BASE, 1024))).findings(RULE);
    let [finding] = findings.as_slice() else { panic!("{findings:?}") };
    assert!(finding.message.contains("2 KiB tensor that lost its contents"), "{}", finding.message);
    assert_eq!(finding.sites[1].stack[0].line, 2);
}

#[test]
fn memory_that_is_mapped_twice_or_imported_counts_once_or_not_at_all() {
    let mut script = Script::new();
    for (handle, imported) in [(1, false), (2, true)] {
        script.call(Kind::BackingCreate(trace::BackingCreate { handle, bytes: 4096, imported }));
    }
    for (page, handle) in [(0, 1), (1, 1), (2, 2)] {
        script.call(Kind::Map(trace::Map { address: BASE + 4096 * page, bytes: 4096, handle }));
    }
    script.call(Kind::Unmap(trace::Unmap { address: BASE, bytes: 4096 }));
    let mut replay = graphwatch_analyzer::replay::Replay::new(&[], Default::default());
    script.feed(&mut replay, 0);
    assert_eq!(replay.finish().processes[0].memory.reserved_bytes(), 4096);
}

/// A graph writes a tensor that was made at line 1 and is freed at line 3.
fn with_a_freed_tensor(captured_within: &[(&str, &str, u32)]) -> Script {
    let mut script = Script::new();
    script.allocate(BASE, 1 << 20);
    script.at(1).allocate_tensor(BASE + 4096, 4096);
    script.within(captured_within).capture(10, |script| _ = script.on(STREAM, fill(BASE + 4096, 64)));
    script.at(3).free_tensor(BASE + 4096);
    script
}

#[test]
fn a_dangling_pointer_is_judged_again_when_its_address_has_a_new_owner() {
    let mut script = with_a_freed_tensor(&[("main.py", "main", 2)]);
    script.at(1).allocate_tensor(BASE + 4096, 4096);
    script.replay(STREAM, 10);
    assert_eq!(script.severities(RULE), [Severity::Note]);
    script.at(3).free_tensor(BASE + 4096);
    script.at(4).allocate_tensor(BASE + 4096, 4096);
    script.replay(STREAM, 10);
    assert_eq!(script.severities(RULE), [Severity::Error]);
}

#[test]
fn a_runtime_that_checks_addresses_is_blamed_only_for_a_buffer_across_one() {
    for (new_owner, fires) in [(None, false), (Some(BASE + 4096), false), (Some(BASE), true)] {
        let mut script = with_a_freed_tensor(&[("/site-packages/torch/_inductor/cudagraph_trees.py", "run", 2)]);
        new_owner.into_iter().for_each(|address| script.allocate_tensor(address, 8192));
        script.replay(STREAM, 10);
        assert_eq!(script.fires(RULE), fires, "{new_owner:x?}");
    }
}

#[test]
fn a_small_block_from_an_ordinary_segment_does_not_make_it_a_private_pool() {
    let mut script = Script::new();
    script.allocate(BASE, 1 << 20);
    script.allocate_tensor(BASE, 4096);
    script.capture(10, |script| {
        script.allocate_tensor(BASE + 4096, 512);
        script.on(STREAM, fill(BASE, 64));
    });
    script.free_tensor(BASE);
    script.replay(STREAM, 10);
    assert!(script.fires(RULE));
}

#[test]
fn the_help_fits_the_framework_and_the_cause() {
    let help = |allocator: Allocator, is_temporary: bool, freed_at: u32| {
        let allocate = Kind::BlockAlloc(trace::BlockAlloc { allocator: allocator.into(), address: BASE, bytes: 512 });
        let mut script = Script::new();
        script.allocate(BASE, 1 << 20);
        if !is_temporary {
            script.at(1).call(allocate.clone());
        }
        script.at(2).capture(10, |script| {
            if is_temporary {
                script.call(allocate.clone());
            }
            script.on(STREAM, fill(BASE, 64));
            if is_temporary {
                script.free_tensor(BASE);
            }
        });
        script.at(freed_at).free_tensor(BASE);
        script.at(9).call(allocate);
        script.replay(STREAM, 10);
        script.findings(RULE).remove(0).help
    };
    let (torch, cupy) = (help(Allocator::Torch, false, 3), help(Allocator::Cupy, false, 3));
    assert!(torch.contains("keep it alive") && torch.contains("copy_"), "{torch}");
    assert!(cupy.contains("keep it alive") && !cupy.contains("copy_"), "{cupy}");
    assert!(help(Allocator::Torch, false, 1).starts_with("the line that made it also drops it"));
    assert!(help(Allocator::Cupy, true, 3).contains("using_allocator"));
}

#[test]
fn no_runtime_is_excused_once_the_driver_has_the_memory_back() {
    let mut script = with_a_freed_tensor(&[("/site-packages/torch/_inductor/cudagraph_trees.py", "run", 2)]);
    script.free(BASE);
    script.replay(STREAM, 10);
    assert_eq!(script.severities(RULE), [Severity::Error]);
}
