//! What the rules about broken captures share: whose fault a breakage is, and how it is told.

mod advice;

use graphwatch_protos::trace::CaptureMode;

pub use advice::advice;

use super::Check;
use crate::finding::{Finding, Severity};
use crate::findings::{Claim, Sink};
use crate::model::captures::{Breakage, Refusal, codes};
use crate::model::{Call, Line};
use crate::process::Process;
use crate::words;

/// Each breakage has one culprit, and so goes to one rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Culprit {
    /// Also when the call was not seen.
    CapturingThread,
    OtherThread,
    /// A compiler or an autotuner, on the capturing thread.
    Jit,
}

fn culprit(process: &Process, breakage: &Breakage) -> Culprit {
    let Some(cause) = &breakage.cause else { return Culprit::CapturingThread };
    let is_part_of_a_compile = cause.recent.compile.is_some_and(|compile| {
        let nothing_ran_since = cause.recent.work.is_none_or(|work| work.sequence < compile.sequence);
        nothing_ran_since && compile.stack.is_same_python_call(cause.call.stack)
    });
    let origins = process.definitions.origins(&cause.call).within(&process.definitions.origins(&breakage.began));
    match cause.is_own {
        false => Culprit::OtherThread,
        true if is_part_of_a_compile || origins.is_autotuner() || origins.is_compiler() => Culprit::Jit,
        true => Culprit::CapturingThread,
    }
}

pub fn blamed_on(process: &Process, wanted: Culprit) -> impl Iterator<Item = &Breakage> {
    process.captures.breakages().filter(move |breakage| culprit(process, breakage) == wanted)
}

type Describe = fn(&Process, &Breakage) -> Finding;

/// One finding for each line and call with which `wanted` broke captures.
pub fn report(process: &Process, wanted: Culprit, out: &mut Sink, describe: impl Fn(&Process, &Breakage) -> Finding) {
    for breakage in blamed_on(process, wanted) {
        let call = breakage.cause.as_ref().map_or(breakage.began, |cause| cause.call);
        let claim = Claim::new(Severity::Error, (process.definitions.user_line(call.stack), call.api));
        out.report(process, claim.counting(breakage.captures), |_| describe(process, breakage));
    }
}

/// Whether the user's line that made `call` had already run several times before the capture began. More of the same
/// warm-up would then change nothing.
pub fn was_warmed_up(process: &Process, call: &Call, began: &Call) -> bool {
    let line = |stack| process.definitions.user_line(stack).map(Line::by_any_route);
    !call.stack.is_native() && process.steps.warm_before(began).any(|stack| line(stack) == line(call.stack))
}

pub const WARMED_UP_DIFFERENTLY: &str = "this line had already run several times, but not as it runs here: look for what \
    differs under the capture, such as a shape, a stride, a type, a branch, the grad or autocast mode, the stream or the \
    thread, and make the warm-up the same in that";

/// A rule that only reads the model's record of breakages when the trace has ended.
pub struct BrokenBy(pub Culprit, pub Describe);

impl Check for BrokenBy {
    fn at_end(&mut self, process: &Process, out: &mut Sink) {
        report(process, self.0, out, self.1);
    }
}

/// Adds what every such finding ends with: the capture, the driver's words, and the errors that followed.
pub fn with_context(mut finding: Finding, process: &Process, breakage: &Breakage) -> Finding {
    finding = finding.at(process, &breakage.began, format!("the capture began here, in {} mode", mode(breakage.mode)));
    if let Some(cause) = &breakage.cause {
        finding = finding.note(driver_answer(process, cause));
        let line = |call: &Call| process.definitions.user_line(call.stack);
        let is_elsewhere = |call: &&Call| line(call) != line(&breakage.began) && line(call) != line(&cause.call);
        if let Some(noticed) = breakage.noticed.as_ref().filter(is_elsewhere) {
            finding = finding.at(process, noticed, "not the cause: \"a previous error during capture\" surfaced here");
        }
        if breakage.consequences > 0 {
            finding =
                finding.note(format!("{} failed as a result", words::counted(breakage.consequences, "later call")));
        }
    }
    if !process.tally.intact_since(&breakage.began) {
        finding = finding.note("events were lost after this capture began, so an earlier cause may be missing");
    }
    finding
}

fn driver_answer(process: &Process, cause: &Refusal) -> String {
    let name = match cause.result {
        codes::MERGE => "STREAM_CAPTURE_MERGE",
        codes::UNMATCHED => "STREAM_CAPTURE_UNMATCHED",
        codes::ISOLATION => "STREAM_CAPTURE_ISOLATION",
        codes::IMPLICIT => "STREAM_CAPTURE_IMPLICIT",
        codes::CAPTURED_EVENT => "CAPTURED_EVENT",
        codes::WRONG_THREAD => "STREAM_CAPTURE_WRONG_THREAD",
        _ => "STREAM_CAPTURE_UNSUPPORTED",
    };
    match &cause.driver_said {
        Some(line) if line.contains(name) => format!("the driver says: {line}"),
        Some(line) => format!("the driver says: {line} (CUDA_ERROR_{name})"),
        None => format!("{} returned CUDA_ERROR_{name}", process.definitions.api(&cause.call)),
    }
}

fn mode(mode: CaptureMode) -> &'static str {
    match mode {
        CaptureMode::Global => "global",
        CaptureMode::ThreadLocal => "thread-local",
        CaptureMode::Relaxed => "relaxed",
    }
}
