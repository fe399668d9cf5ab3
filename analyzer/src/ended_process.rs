//! What is kept of a process once its model is released: enough for the report, the timeline's layout, and the rules
//! that compare processes. It is small, and unlike the model it can move between threads.

use std::collections::BTreeSet;

use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::ProcessInfo;
use rustc_hash::FxHashMap;

use crate::finding::Site;
use crate::model::{Call, Endings, GraphId, Tally};
use crate::process::Process;

pub struct EndedProcess {
    pub origin: Origin,
    pub info: ProcessInfo,
    pub tally: Tally,
    pub endings: Endings,
    pub captures: u64,
    /// The steps since the main loop began.
    pub steps: u64,
    /// The limits of the analysis that were reached, as sentences.
    pub caps: BTreeSet<String>,
    pub last_replayed: Option<GraphId>,
    /// The most recently active first. Empty if the process exited normally.
    pub threads: Vec<EndedThread>,
    pub thread_names: FxHashMap<u32, String>,
}

pub struct EndedThread {
    /// "thread 41 (worker)".
    pub description: String,
    /// The driver call that it never left. The label is the function's name.
    pub inside: Option<Site>,
    /// Its last finished calls, oldest first, each with its time of entry.
    pub last_calls: Vec<(String, u64)>,
}

impl EndedProcess {
    pub fn of(process: &Process) -> Self {
        let exited = process.tally.end.is_some() && process.endings.crash.is_none();
        Self {
            origin: process.origin,
            info: process.info.clone(),
            tally: process.tally.clone(),
            endings: process.endings.clone(),
            captures: process.captures.count().into(),
            steps: process.steps.loops().steps(),
            caps: process.caps(),
            last_replayed: process.threads.last_replay.map(|(graph, _)| graph),
            threads: if exited { Vec::new() } else { threads_of(process) },
            thread_names: process.definitions.thread_names().map(|(id, name)| (id, name.to_owned())).collect(),
        }
    }

    pub fn all(processes: &[Process]) -> Vec<Self> {
        processes.iter().map(Self::of).collect()
    }

    pub fn thread_name(&self, thread: u32) -> Option<&str> {
        self.thread_names.get(&thread).map(String::as_str)
    }
}

fn threads_of(process: &Process) -> Vec<EndedThread> {
    let definitions = &process.definitions;
    let threads = process.threads.by_recency().into_iter().map(|thread| EndedThread {
        description: definitions.describe_thread(thread.id),
        inside: thread.inside.map(|call| site_of(process, &call, definitions.api(&call))),
        last_calls: thread.recent().map(|recent| (recent.describe(definitions), recent.call.time)).collect(),
    });
    threads.collect()
}

/// A call with its stack resolved, so that it can outlive the model.
pub fn site_of(process: &Process, call: &Call, label: impl Into<String>) -> Site {
    Site { label: label.into(), stack: process.definitions.frames(call), thread: call.thread, time: call.time }
}
