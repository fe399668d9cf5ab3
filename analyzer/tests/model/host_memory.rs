//! `graph-host-memory`: pageable memory needs evidence that it is gone or reused.

use graphwatch_protos::trace::host_memory_change::Change;
use graphwatch_protos::trace::{self, Allocator, HOST_MEMORY, MemoryKind, event::Kind};

use crate::script::{BASE, STREAM, Script, copy};

const RULE: &str = "graph-host-memory";
const HOST: u64 = 0x5000;
const IN_A_HELPER: [(&str, &str, u32); 2] = [("main.py", "upload", 1), ("main.py", "main", 2)];

fn capability(name: &str, detail: &str) -> Kind {
    Kind::Capability(trace::Capability { name: name.into(), active: true, detail: detail.into() })
}

fn change(change: Change, was_zero: bool) -> Kind {
    Kind::HostMemoryChange(trace::HostMemoryChange { address: HOST, change: change.into(), was_zero })
}

/// A graph uploads from `HOST`. `during` ends its capture, and each of `before_replays` precedes a replay.
fn fires(frames: &[(&str, &str, u32)], during: &[Kind], before_replays: &[Option<Kind>]) -> bool {
    let mut script = Script::new();
    script.call(capability(HOST_MEMORY, ""));
    script.allocate(BASE, 4096);
    script.within(frames).capture(10, |script| {
        script.on(STREAM, copy(HOST, BASE, 64));
        during.iter().for_each(|kind| _ = script.on(STREAM, kind.clone()));
    });
    for before in before_replays {
        before.iter().for_each(|kind| script.call(kind.clone()));
        script.at(3).replay(STREAM, 10);
    }
    script.fires(RULE)
}

#[test]
fn memory_that_outlives_its_graph_is_fine() {
    assert!(!fires(&IN_A_HELPER, &[], &[None, None]));
}

#[test]
fn memory_that_is_gone_is_reported() {
    for gone in [Change::FrameReturned, Change::Freed] {
        assert!(fires(&IN_A_HELPER[1..], &[], &[None, Some(change(gone, false))]), "{gone:?}");
    }
}

#[test]
fn a_source_that_is_rewritten_for_a_later_copy_is_reported() {
    let during = [change(Change::Rewritten, true), copy(HOST, BASE + 64, 64)];
    assert!(fires(&IN_A_HELPER[1..], &during, &[None]));
    assert!(!fires(&IN_A_HELPER[1..], &during[..1], &[None]), "it is only filled before the capture ends");
}

#[test]
fn a_source_that_changes_once_after_its_function_has_returned_is_reported() {
    let [filled, rewritten] = [true, false].map(|was_zero| Some(change(Change::Rewritten, was_zero)));
    assert!(fires(&IN_A_HELPER, &[], &[rewritten.clone(), None]));
    assert!(!fires(&IN_A_HELPER[1..], &[], &[rewritten.clone(), None]), "its function is still running");
    assert!(!fires(&IN_A_HELPER, &[], &[filled, None]), "it held only zeros");
    assert!(!fires(&IN_A_HELPER, &[], &[rewritten.clone(), rewritten]), "it is refilled between replays");
}

#[test]
fn a_pinned_block_from_a_capture_is_safe_where_pytorch_retires_it() {
    const PINNED: u64 = BASE + (1 << 30);
    for (release, fires) in [("PyTorch 2.10.0", true), ("PyTorch 2.11.0+cu130", false)] {
        let mut script = Script::new();
        script.call(capability("adapter:torch-pinned", release));
        script.allocate(BASE, 4096);
        script.call(Kind::Alloc(trace::Alloc { kind: MemoryKind::Pinned.into(), address: PINNED, bytes: 4096 }));
        script.capture(10, |script| {
            let allocator = Allocator::TorchPinned.into();
            script.call(Kind::BlockAlloc(trace::BlockAlloc { allocator, address: PINNED, bytes: 4096 }));
            script.on(STREAM, copy(PINNED, BASE, 64));
        });
        script.free_tensor(PINNED);
        script.replay(STREAM, 10);
        assert_eq!(script.fires(RULE), fires, "{release}");
    }
}
