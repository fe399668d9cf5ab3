//! What no short program shows: churn over ten hours, captures with events missing, and a framework's own stack.

use graphwatch_analyzer::finding::Severity;
use graphwatch_analyzer::replay::Replay;
use graphwatch_analyzer::rules::{RULES, Thresholds};
use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::{self, Chunk, Event, LEGACY_STREAM, event::Kind};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
const BUFFER: u64 = 0x7000_0000;
const STREAM: u64 = 0x100;
const TRITON_BUILD_STACK: u32 = 1;

fn definitions() -> trace::Definitions {
    trace::Definitions {
        texts: vec![trace::Text { id: 1, text: "site-packages/triton/runtime/build.py".into() }],
        stacks: vec![trace::Stack {
            id: TRITON_BUILD_STACK,
            frames: vec![trace::Frame { file: 1, ..Default::default() }],
        }],
        ..Default::default()
    }
}

fn findings(mut events: Vec<Event>) -> Vec<(&'static str, Severity)> {
    events.push(event(0, Kind::ProcessEnd(Default::default())));
    let mut replay = Replay::new(RULES, Thresholds::default());
    let chunk = Chunk { base_time: SECOND, definitions: Some(definitions()), events, ..Chunk::default() };
    replay.feed(Origin { run: 1, process: 1 }, chunk, &mut ());
    replay.finish().findings.iter().map(|finding| (finding.rule, finding.severity)).collect()
}

fn event(stream: u64, kind: Kind) -> Event {
    Event { thread: 1, stream, kind: Some(kind), ..Event::default() }
}

fn alloc() -> Event {
    event(0, Kind::Alloc(trace::Alloc { address: BUFFER, bytes: 1 << 20, ..Default::default() }))
}

fn churn(steps: u64, step_time: u64, allocation_time: u64) -> Vec<Event> {
    let step = [
        Event { start_delta: step_time as i64, duration: allocation_time, ..alloc() },
        event(LEGACY_STREAM, Kind::Launch(Default::default())),
        event(0, Kind::Free(trace::Free { address: BUFFER, ..Default::default() })),
    ];
    (0..steps).flat_map(|_| step.clone()).collect()
}

#[test]
fn ten_hours_are_judged_like_ten_seconds() {
    for steps in [20, 72_000] {
        let rule = "allocator-churn";
        assert_eq!(findings(churn(steps, SECOND / 2, 50 * MILLISECOND)), [(rule, Severity::Warning)]);
        assert_eq!(findings(churn(steps, SECOND / 2, MILLISECOND)), [(rule, Severity::Note)]);
    }
}

#[test]
fn missed_work_holds_back_when_the_fork_may_have_been_lost() {
    let fill = |stream| event(stream, Kind::Fill(trace::Fill { destination: BUFFER, bytes: 64, ..Default::default() }));
    let run = |gap: Option<Event>| {
        let before = [alloc(), event(STREAM, Kind::CaptureBegin(Default::default())), fill(STREAM)];
        let after = [
            fill(STREAM + 1),
            event(STREAM, Kind::CaptureEnd(trace::CaptureEnd { graph: 1 })),
            event(0, Kind::GraphInstantiate(trace::GraphInstantiate { exec: 1, graph: 1, ..Default::default() })),
            event(STREAM + 1, Kind::GraphLaunch(trace::GraphLaunch { exec: 1 })),
        ];
        findings(before.into_iter().chain(gap).chain(after).collect())
    };
    let missed = ("capture-missed-work", Severity::Warning);
    assert!(run(None).contains(&missed));
    assert!(!run(Some(event(0, Kind::Lost(trace::Lost { events: 2 })))).contains(&missed));
}

#[test]
fn building_tritons_host_side_launcher_is_not_compiling_a_kernel() {
    let run = |python_stack| {
        let gcc = event(0, Kind::ChildStart(trace::ChildStart { pid: 2, command: vec!["gcc".into()] }));
        findings(vec![event(STREAM, Kind::CaptureBegin(Default::default())), Event { python_stack, ..gcc }])
    };
    assert_eq!(run(0), [("jit-in-capture", Severity::Warning)]);
    assert_eq!(run(TRITON_BUILD_STACK), []);
}
