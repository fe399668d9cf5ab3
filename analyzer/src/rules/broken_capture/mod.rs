//! What the rules about broken captures share: whose fault a breakage is, and how it is told.

mod advice;

use graphwatch_protos::trace::CaptureMode;

pub use advice::advice;

use super::origins::Origins;
use super::{Findings, Rule};
use crate::finding::Finding;
use crate::model::captures::{Breakage, Refusal, codes};
use crate::model::{Call, Process, Step};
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
        nothing_ran_since && compile.stack.python != 0 && compile.stack.python == cause.call.stack.python
    });
    let origins = Origins::within(process, &cause.call, &breakage.began);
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
pub fn findings(process: &Process, wanted: Culprit, describe: impl Fn(&Process, &Breakage) -> Finding) -> Vec<Finding> {
    let mut findings = Findings::default();
    for breakage in blamed_on(process, wanted) {
        let call = breakage.cause.as_ref().map_or(breakage.began, |cause| cause.call);
        let key = (process.definitions.user_line(call.stack), call.api);
        findings.report(key, || describe(process, breakage));
        if let Some(finding) = findings.get_mut(&key) {
            finding.count += breakage.captures - 1;
        }
    }
    findings.into_vec()
}

/// A rule that only reads the model's record of breakages when the trace has ended.
pub struct BrokenBy(pub Culprit, pub Describe);

impl Rule for BrokenBy {
    fn observe(&mut self, _: &Process, _: &Step) {}

    fn finish(self: Box<Self>, process: &Process) -> Vec<Finding> {
        findings(process, self.0, self.1)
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
