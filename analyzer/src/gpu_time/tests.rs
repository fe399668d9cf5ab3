use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::{Capability, Chunk, Event, GraphExecDestroy, GraphInstantiate, GraphLaunch};

use super::*;

const MILLISECOND: u64 = 1_000_000;

fn at(milliseconds: u64, lasting: u64, kind: Kind) -> (u64, Event) {
    (
        milliseconds * MILLISECOND,
        Event { duration: lasting * MILLISECOND, stream: 9, kind: Some(kind), ..Event::default() },
    )
}

fn launch(exec: u64, milliseconds: u64, lasting: u64) -> (u64, Event) {
    at(milliseconds, lasting, Kind::GraphLaunch(GraphLaunch { exec }))
}

fn ran(graph: u32, correlation: u32, milliseconds: u64) -> (u64, Event) {
    let work = GpuWork { start: milliseconds * MILLISECOND, duration: 1, graph, correlation, ..GpuWork::default() };
    at(999, 0, Kind::GpuWork(work))
}

/// The start of each piece of work and of its launch, in milliseconds. Each graph's number is its handle, 1 or 2.
fn tie(mode: &str, events: Vec<(u64, Event)>) -> Vec<(u64, Option<u64>)> {
    let sense = Kind::Capability(Capability { name: GPU_TIME.into(), active: true, detail: mode.into() });
    let new = |gpu_graph: u32| GraphInstantiate { exec: gpu_graph.into(), gpu_graph, ..GraphInstantiate::default() };
    let opening = [sense, Kind::GraphInstantiate(new(1)), Kind::GraphInstantiate(new(2))].map(|kind| at(0, 0, kind));
    let (mut process, mut gpu_time) = (Process::new(Origin { run: 1, process: 1 }), GpuTime::default());
    let mut tied = Vec::new();
    let mut found = |timed: Timed| {
        tied.push((timed.work.start / MILLISECOND, timed.launch.map(|launch| launch.time / MILLISECOND)));
    };
    for (index, (base_time, event)) in (0..).zip(opening.into_iter().chain(events)) {
        let chunk = Chunk { index, base_time, events: vec![event], ..Chunk::default() };
        process.advance(chunk, |process, step, _| gpu_time.observe(process, step, &mut found));
    }
    gpu_time.finish(&process, &mut found);
    tied.sort_unstable();
    tied
}

#[test]
fn replays_are_tied_by_order_whatever_order_their_records_come_in() {
    let destroy = at(40, 0, Kind::GraphExecDestroy(GraphExecDestroy { exec: 1 }));
    let launches = [launch(1, 10, 1), launch(2, 20, 1), launch(1, 30, 1), destroy];
    let tied = tie("graphs", [&launches[..], &[ran(1, 9, 70), ran(2, 8, 60), ran(1, 7, 50)]].concat());
    assert_eq!(tied, [(50, Some(10)), (60, Some(20)), (70, Some(30))]);
}

#[test]
fn work_whose_launch_is_missing_does_not_take_a_later_one() {
    assert_eq!(tie("graphs", vec![launch(1, 30, 1), ran(1, 7, 20), ran(1, 8, 40)]), [(20, None), (40, Some(30))]);
}

#[test]
fn overlapping_calls_of_two_threads_are_told_apart() {
    let call = |correlation, start: u64, duration: u64| {
        at(999, 0, Kind::GpuCall(GpuCall { correlation, start: start * MILLISECOND, duration: duration * MILLISECOND }))
    };
    let events =
        vec![launch(1, 14, 6), launch(2, 10, 20), ran(2, 7, 50), call(8, 15, 4), ran(1, 8, 60), call(7, 11, 18)];
    assert_eq!(tie(PER_KERNEL, events), [(50, Some(10)), (60, Some(14))]);
}
