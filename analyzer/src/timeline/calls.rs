//! Driver calls, on the tracks of their threads.

use graphwatch_protos::trace::event::Kind;

use super::canvas::{Arrow, Slice, Value};
use super::sheet::{Board, Sheet};
use crate::model::{Effect, Process, Step};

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
    let fallback = (!from_findings.is_empty()).then_some("finding");
    let name =
        if is_call { Some(process.definitions.api(call)) } else { notable(step, fallback.is_some()).or(fallback) };
    let Some(name) = name.filter(|_| !event.continued) else { return };

    let source = sheet.source(board.stacks, process, call);
    let mut details = source.details();
    let kernel = match effect {
        Effect::Ran(work, _) => work.action.invocation(),
        Effect::Captured(work, _) => work.action.invocation(),
        _ => None,
    };
    let kernel = kernel.map(|invocation| sheet.kernel_name(process, invocation.kernel.name));
    details.extend(kernel.as_deref().map(|name| ("kernel", Value::Text(name))));
    details.extend(particulars(step));
    let failure = (event.result != 0).then(|| format!("{name} failed ({})", event.result));
    let track = sheet.thread(board.canvas, process, call.thread);
    let slice = Slice {
        category: if is_call { "driver" } else { "event" },
        name: failure.as_deref().unwrap_or(name),
        start: sheet.time(call.time),
        duration: event.duration,
        details: &details,
        arrows: &arrows.chain(from_findings).collect::<Vec<_>>(),
    };
    board.canvas.slice(track, &slice);
}

fn notable<'a>(step: &Step<'a>, in_a_finding: bool) -> Option<&'a str> {
    match step.event.kind.as_ref()? {
        Kind::Compile(compile) => Some(&compile.compiler),
        Kind::BackwardCall(_) => Some("backward()"),
        Kind::Lost(_) => Some("events lost"),
        Kind::ChildStart(_) => Some("child started"),
        Kind::AllocatorOutOfMemory(_) => Some("out of memory"),
        Kind::Capability(sense) if !sense.active => Some("not recorded from here"),
        Kind::BlockAlloc(_) if in_a_finding => Some("allocation"),
        Kind::BlockFree(_) if in_a_finding => Some("free"),
        _ => None,
    }
}

fn particulars<'a>(step: &Step<'a>) -> Vec<(&'static str, Value<&'a str>)> {
    match (&step.effect, &step.event.kind) {
        (Effect::Replayed(id, _) | Effect::Instantiated(id) | Effect::GraphDestroyed(id), _) => {
            vec![("graph", Value::Number(id.0.into()))]
        }
        (Effect::Allocated(buffer) | Effect::Freed(buffer), _) => {
            vec![("address", Value::Address(buffer.address)), ("bytes", Value::Number(buffer.bytes))]
        }
        (_, Some(Kind::Copy(copy))) => vec![("bytes", Value::Number(copy.bytes.saturating_mul(copy.rows.max(1))))],
        (_, Some(Kind::Lost(lost))) => vec![("events", Value::Number(lost.events))],
        (_, Some(Kind::Capability(sense))) => {
            vec![("what", Value::Text(&sense.name)), ("why", Value::Text(&sense.detail))]
        }
        _ => Vec::new(),
    }
}
