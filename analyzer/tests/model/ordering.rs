//! Vector clocks against a happens-before graph that is spelled out in full.

use std::collections::{BTreeSet, HashMap};

use graphwatch_protos::trace::{self, LEGACY_STREAM, event::Kind, host_sync::Scope};
use proptest::prelude::*;

use crate::script::{BASE, STREAM, Script, copy};

const BLOCKING: u64 = 0x300;
const STREAMS: [u64; 4] = [STREAM, 0x200, BLOCKING, LEGACY_STREAM];
const BUFFERS: u64 = 5;

/// From one buffer to another.
type Transfer = (u64, u64);

#[derive(Clone, Debug)]
enum Op {
    Eager(Transfer),
    Replay(u64),
    Record(u64),
    Wait(u64),
    SyncStream,
    SyncEvent(u64),
    SyncAll,
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        3 => (0..BUFFERS, 0..BUFFERS).prop_map(Op::Eager),
        3 => (0..2u64).prop_map(Op::Replay),
        3 => (0..2u64).prop_map(Op::Record),
        3 => (0..2u64).prop_map(Op::Wait),
        2 => Just(Op::SyncStream),
        1 => (0..2u64).prop_map(Op::SyncEvent),
        1 => Just(Op::SyncAll),
    ]
}

/// For each stream, event and graph, and for the host, the set of earlier operations that it comes after.
fn has_race(graphs: &[Transfer; 2], program: &[(u64, Op)]) -> bool {
    let mut after: HashMap<(&str, u64), BTreeSet<usize>> = HashMap::new();
    let mut accesses: Vec<(usize, Transfer, bool)> = Vec::new();
    for (index, (stream, op)) in program.iter().enumerate() {
        let known = |key| after.get(&key).cloned().unwrap_or_default();
        let mut before = &known(("stream", *stream)) | &known(("host", 0));
        before.extend(match *stream {
            LEGACY_STREAM => known(("stream", BLOCKING)),
            BLOCKING => known(("stream", LEGACY_STREAM)),
            _ => BTreeSet::new(),
        });
        before.extend(match *op {
            Op::Wait(event) => known(("event", event)),
            Op::Replay(graph) => known(("graph", graph)),
            _ => BTreeSet::new(),
        });
        let access = match *op {
            Op::Eager(transfer) => Some((transfer, false)),
            Op::Replay(graph) => Some((graphs[graph as usize], true)),
            _ => None,
        };
        if let Some(((from, to), is_replay)) = access {
            let clashes = |&(other, (their_from, their_to), was_replay): &(usize, Transfer, bool)| {
                (is_replay || was_replay)
                    && !before.contains(&other)
                    && (to == their_to || to == their_from || from == their_to)
            };
            if accesses.iter().any(clashes) {
                return true;
            }
            accesses.push((index, (from, to), is_replay));
        }
        before.insert(index);
        let updates = match *op {
            Op::SyncAll => vec![(("host", 0), (0..index).collect())],
            Op::SyncEvent(event) => vec![(("host", 0), &known(("host", 0)) | &known(("event", event)))],
            Op::SyncStream => vec![(("host", 0), before.clone()), (("stream", *stream), before)],
            Op::Record(event) => vec![(("event", event), before.clone()), (("stream", *stream), before)],
            Op::Replay(graph) => vec![(("graph", graph), before.clone()), (("stream", *stream), before)],
            Op::Eager(_) | Op::Wait(_) => vec![(("stream", *stream), before)],
        };
        after.extend(updates);
    }
    false
}

fn script(graphs: &[Transfer; 2], program: &[(u64, Op)]) -> Script {
    let transfer = |(from, to): Transfer| copy(BASE + from * 4096, BASE + to * 4096, 64);
    let sync = |scope: Scope, event| Kind::HostSync(trace::HostSync { scope: scope.into(), event, query: false });
    let mut script = Script::new();
    script.on(STREAMS[1], Kind::StreamCreate(trace::StreamCreate { non_blocking: true }));
    script.on(BLOCKING, Kind::StreamCreate(trace::StreamCreate { non_blocking: false }));
    (0..BUFFERS).for_each(|buffer| script.allocate(BASE + buffer * 4096, 4096));
    for (handle, graph) in [10, 20].into_iter().zip(graphs) {
        script.build(handle, [transfer(*graph)]);
        script.instantiate(handle);
    }
    for (stream, op) in program {
        let (stream, kind) = match *op {
            Op::Eager(pair) => (*stream, transfer(pair)),
            Op::Replay(graph) => (*stream, Kind::GraphLaunch(trace::GraphLaunch { exec: 10 + 10 * graph })),
            Op::Record(event) => (*stream, Kind::EventRecord(trace::EventRecord { event, external: false })),
            Op::Wait(event) => (*stream, Kind::EventWait(trace::EventWait { event, external: false })),
            Op::SyncStream => (*stream, sync(Scope::Stream, 0)),
            Op::SyncEvent(event) => (0, sync(Scope::Event, event)),
            Op::SyncAll => (0, sync(Scope::Context, 0)),
        };
        script.on(stream, kind);
    }
    script
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_race_is_reported_exactly_when_there_is_one(
        graphs in [(0..BUFFERS, 0..BUFFERS), (0..BUFFERS, 0..BUFFERS)],
        program in prop::collection::vec((prop::sample::select(&STREAMS[..]), op()), 2..20),
    ) {
        prop_assert_eq!(script(&graphs, &program).fires("unsynchronized-replay"), has_race(&graphs, &program));
    }
}

#[test]
fn a_host_function_may_be_how_the_program_waits() {
    let mut script = script(&[(0, 1), (0, 1)], &[(STREAM, Op::Replay(0))]);
    let mut signalled = script.clone();
    signalled.on(STREAM, Kind::HostFunction(trace::HostFunction {}));
    for script in [&mut script, &mut signalled] {
        script.on(STREAMS[1], copy(BASE + 4096, BASE + 8192, 64));
    }
    assert_eq!([script, signalled].map(|script| script.fires("unsynchronized-replay")), [true, false]);
}
