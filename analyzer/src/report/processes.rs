//! The processes in a trace, and how a report names a group of them.

use serde::Serialize;

use crate::ended_process::EndedProcess;

const MOST_NAMED: usize = 8;

#[derive(Serialize)]
pub struct ProcessEntry {
    pid: u32,
    parent_pid: u32,
    host: String,
    rank: Option<u32>,
    command: Vec<String>,
    driver_version: u32,
    gpus: Vec<String>,
    cuda_libraries: Vec<String>,
    /// "exit", "exec" or "crash"; none if it was killed or is still running.
    end: Option<String>,
    captures: u64,
    replays: u64,
    launches: u64,
    events: u64,
    steps: u64,
    #[serde(skip)]
    pub did_gpu_work: bool,
}

impl ProcessEntry {
    pub fn new(process: &EndedProcess) -> Self {
        let EndedProcess { info, tally, .. } = process;
        Self {
            pid: info.pid,
            parent_pid: info.parent_pid,
            host: info.host.clone(),
            rank: info.rank,
            command: info.command.clone(),
            driver_version: info.driver_version,
            gpus: info.gpus.clone(),
            cuda_libraries: info.cuda_libraries.clone(),
            end: tally.end.map(|cause| cause.as_str_name().to_lowercase()),
            captures: process.captures,
            replays: tally.replays,
            launches: tally.launches,
            events: tally.events,
            steps: process.steps,
            did_gpu_work: did_gpu_work(process),
        }
    }
}

/// As opposed to a launcher, or a worker that only loads data or compiles.
pub fn did_gpu_work(process: &EndedProcess) -> bool {
    process.tally.launches > 0 || process.tally.replays > 0 || process.captures > 0
}

/// "ranks 0-3, 6", "pid 41" or "rank 0 and pids 41, 44".
pub fn name_group<'a>(processes: impl IntoIterator<Item = &'a ProcessEntry>) -> String {
    let (mut ranks, mut pids) = (Vec::new(), Vec::new());
    for process in processes {
        match process.rank {
            Some(rank) => ranks.push(rank),
            None => pids.push(process.pid),
        }
    }
    [list("rank", ranks), list("pid", pids)].into_iter().flatten().collect::<Vec<_>>().join(" and ")
}

fn list(noun: &str, mut numbers: Vec<u32>) -> Option<String> {
    numbers.sort_unstable();
    numbers.dedup();
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let named = runs.by_ref().take(MOST_NAMED).collect::<Vec<_>>().join(", ");
    let (plural, more) = (if numbers.len() > 1 { "s" } else { "" }, if runs.next().is_some() { ", ..." } else { "" });
    (!numbers.is_empty()).then(|| format!("{noun}{plural} {named}{more}"))
}
