//! Driver calls, on the tracks of their threads.

use graphwatch_protos::trace::event::Kind;
use smallvec::SmallVec;

use super::canvas::{Arrow, Slice, Value};
use super::sheet::{Board, Sheet};
use crate::model::{Effect, Step};
use crate::process::Process;

type Details<'a> = SmallVec<[(&'static str, Value<&'a str>); 3]>;

/// An event that is no call is drawn only if it is notable, or a finding points to it.
pub fn draw(
    board: &mut Board,
    sheet: &mut Sheet,
    process: &Process,
    step: &Step,
    arrows: impl Iterator<Item = Arrow>,
    from_findings: Vec<Arrow>,
) {
    let Step { event, call, effect, .. } = step;
    let is_call = call.api != 0;
    let name =
        if is_call { Some(process.definitions.api(call)) } else { name_of_event(step, !from_findings.is_empty()) };
    let Some(name) = name else { return };
    if event.continued {
        return;
    }

    let source = sheet.source(board, process, call);
    let kernel = match effect {
        Effect::Ran(work, _) => work.action.invocation(),
        Effect::Captured(work, _) => work.action.invocation(),
        _ => None,
    };
    let kernel = kernel.map(|invocation| sheet.kernel_name(process, invocation.kernel.name));
    let mut details = Details::from_iter(kernel.as_deref().map(|name| ("kernel", Value::Text(name))));
    add_particulars(step, &mut details);
    let failure = (event.result != 0).then(|| format!("{name} failed ({})", event.result));
    let track = sheet.thread(board.canvas, process, call.thread);
    let slice = Slice {
        category: if is_call { "driver" } else { "event" },
        name: failure.as_deref().unwrap_or(name),
        start: sheet.time(call.time),
        duration: event.duration,
        shared_details: &source,
        details: &details,
        arrows: &arrows.chain(from_findings).collect::<Vec<_>>(),
    };
    board.canvas.slice(track, &slice);
}

fn name_of_event<'a>(step: &Step<'a>, in_a_finding: bool) -> Option<&'a str> {
    match &step.event.kind {
        Some(Kind::Compile(compile)) => Some(&compile.compiler),
        Some(Kind::BackwardCall(_)) => Some("backward()"),
        Some(Kind::Lost(_)) => Some("events lost"),
        Some(Kind::ChildStart(_)) => Some("child started"),
        Some(Kind::AllocatorOutOfMemory(_)) => Some("out of memory"),
        Some(Kind::Capability(capability)) if !capability.active => Some("not recorded from here"),
        _ if !in_a_finding => None,
        Some(Kind::BlockAlloc(_)) => Some("allocation"),
        Some(Kind::BlockFree(_)) => Some("free"),
        _ => Some("finding"),
    }
}

fn add_particulars<'a>(step: &Step<'a>, details: &mut Details<'a>) {
    match (&step.effect, &step.event.kind) {
        (Effect::Replayed(id, _) | Effect::Instantiated(id) | Effect::GraphDestroyed(id), _) => {
            details.push(("graph", Value::Number(id.0.into())));
        }
        (Effect::Allocated(buffer) | Effect::Freed(buffer), _) => {
            details.extend([("address", Value::Address(buffer.address)), ("bytes", Value::Number(buffer.bytes))]);
        }
        (_, Some(Kind::Copy(copy))) => {
            details.push(("bytes", Value::Number(copy.bytes.saturating_mul(copy.rows.max(1)))))
        }
        (_, Some(Kind::Lost(lost))) => details.push(("events", Value::Number(lost.events))),
        (_, Some(Kind::Capability(capability))) => {
            details.extend([("what", Value::Text(&*capability.name)), ("why", Value::Text(&*capability.detail))]);
        }
        _ => {}
    }
}
