//! What the process was doing with the GPU when it died. None of it is claimed as the cause.

use super::history::History;
use crate::finding::{Finding, MOST_SITES};
use crate::model::{Call, Process};
use crate::words::{counted, duration};

const MOST_THREADS: usize = 6;

/// `thread` is the one that faulted, or 0.
pub fn add(mut finding: Finding, process: &Process, history: &History, time: u64, thread: u32) -> Finding {
    let definitions = &process.definitions;
    let threads = process.threads.by_recency();
    let age = |call: &Call| duration(time.saturating_sub(call.time));
    for call in threads.iter().filter_map(|thread| thread.inside).take(MOST_THREADS) {
        let who = if call.thread == thread {
            "the faulting thread".to_owned()
        } else {
            definitions.describe_thread(call.thread)
        };
        finding =
            finding.note(format!("in flight: {who} had been inside {} for {}", definitions.api(&call), age(&call)));
    }
    for capture in process.captures.open() {
        let what = format!("a capture had been open for {}", age(&capture.began));
        finding = point_or_tell(finding, process, &capture.began, format!("{what}, since this call"), what);
    }
    for (call, what) in history.compiles(time).into_iter().chain(history.churn(process, time)) {
        let what = format!("context, not the cause: {what}");
        finding = point_or_tell(finding, process, &call, what.clone(), what);
    }
    finding.notes.extend(machine(process));
    for thread in threads.iter().take(MOST_THREADS) {
        let calls: Vec<_> = thread.recent().map(|call| call.describe(definitions)).collect();
        if let Some(last) = thread.recent().last() {
            let who = definitions.describe_thread(thread.id);
            finding = finding.note(format!("last calls of {who}: {}, {} before", calls.join(", "), age(&last.call)));
        }
    }
    if let Some(more @ 1..) = threads.len().checked_sub(MOST_THREADS) {
        finding = finding.note(format!("{} had been quiet for longer", counted(more as u64, "more thread")));
    }
    finding
}

fn point_or_tell(finding: Finding, process: &Process, call: &Call, label: String, note: String) -> Finding {
    if finding.sites.len() < MOST_SITES { finding.at(process, call, label) } else { finding.note(note) }
}

fn machine(process: &Process) -> Option<String> {
    let info = &process.info;
    let cupti = process.tally.capabilities.get("gpu-time").is_some_and(|cupti| cupti.active);
    let cupti =
        if cupti { "graphwatch had CUPTI on (GRAPHWATCH_GPU=off rules it out)" } else { "graphwatch had CUPTI off" };
    let mut gpus = info.gpus.clone();
    gpus.dedup();
    let (major, minor) = (info.driver_version / 1000, info.driver_version % 1000 / 10);
    let driver = if major == 0 { String::new() } else { format!("driver for CUDA {major}.{minor}") };
    let facts = [gpus.join(", "), driver, info.cuda_libraries.join(", "), cupti.to_owned()];
    (process.tally.events > 0).then(|| facts.into_iter().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join("; "))
}
