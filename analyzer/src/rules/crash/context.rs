//! What the process was doing with the GPU when it died. None of it is claimed as the cause.

use graphwatch_protos::trace::{BY_EVENTS, GPU_TIME};

use super::history::{Fact, History};
use crate::ended_process::EndedProcess;
use crate::finding::{Finding, MOST_SITES, Site};
use crate::process::Process;
use crate::words::{counted, duration};

const MOST_THREADS: usize = 6;

#[derive(Default)]
pub struct Context {
    open_captures: Vec<Fact>,
    history: Vec<Fact>,
}

impl Context {
    pub fn of(process: &Process, history: &History) -> Self {
        let time = match (&process.endings.crash, process.tally.end) {
            (Some((time, _)), _) => *time,
            (None, None) => process.tally.last_time,
            (None, Some(_)) => return Self::default(),
        };
        let open = process.captures.open().iter();
        let recent = history.compiles(process, time).into_iter().chain(history.churn(process, time));
        Self {
            open_captures: open.map(|it| Fact::new(process, &it.began, "a capture had been open for", "")).collect(),
            // After a GPU error they would only distract.
            history: recent.filter(|_| history.gpu_failed.is_none()).collect(),
        }
    }

    /// `faulted` is the thread that faulted, or 0.
    pub fn add_to(&self, mut finding: Finding, process: &EndedProcess, time: u64, faulted: u32) -> Finding {
        let threads = &process.threads;
        let age = |entered: u64| duration(time.saturating_sub(entered));
        let in_flight = threads.iter().filter_map(|thread| Some((thread, thread.inside.as_ref()?)));
        for (thread, call) in in_flight.take(MOST_THREADS) {
            let who = if call.thread == faulted { "the faulting thread" } else { &thread.description };
            finding = finding.note(format!("in flight: {who} had been inside {} for {}", call.label, age(call.time)));
        }
        for capture in &self.open_captures {
            let what = capture.sentence(time);
            point_or_tell(&mut finding, &capture.site, format!("{what}, since this call"), what);
        }
        for fact in &self.history {
            let what = format!("context, not the cause: {}", fact.sentence(time));
            point_or_tell(&mut finding, &fact.site, what.clone(), what);
        }
        finding.notes.extend(machine(process));
        for thread in threads.iter().take(MOST_THREADS) {
            let calls: Vec<_> = thread.last_calls.iter().map(|(call, _)| call.as_str()).collect();
            if let Some(&(_, entered)) = thread.last_calls.last() {
                let who = &thread.description;
                finding = finding.note(format!("last calls of {who}: {}, {} before", calls.join(", "), age(entered)));
            }
        }
        if let Some(more @ 1..) = threads.len().checked_sub(MOST_THREADS) {
            finding = finding.note(format!("{} had been quiet for longer", counted(more as u64, "more thread")));
        }
        finding
    }
}

fn point_or_tell(finding: &mut Finding, site: &Site, label: String, note: String) {
    if finding.sites.len() < MOST_SITES {
        finding.sites.push(Site { label, ..site.clone() });
    } else {
        finding.notes.push(note);
    }
}

fn machine(process: &EndedProcess) -> Option<String> {
    let info = &process.info;
    let timer = process.tally.capabilities.get(GPU_TIME);
    let cupti = timer.is_some_and(|timer| timer.active && !timer.detail.starts_with(BY_EVENTS));
    let cupti =
        if cupti { "graphwatch had CUPTI on (GRAPHWATCH_GPU=off rules it out)" } else { "graphwatch had CUPTI off" };
    let mut gpus = info.gpus.clone();
    gpus.dedup();
    let (major, minor) = (info.driver_version / 1000, info.driver_version % 1000 / 10);
    let driver = if major == 0 { String::new() } else { format!("driver for CUDA {major}.{minor}") };
    let facts = [gpus.join(", "), driver, info.cuda_libraries.join(", "), cupti.to_owned()];
    (process.tally.events > 0).then(|| facts.into_iter().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join("; "))
}
