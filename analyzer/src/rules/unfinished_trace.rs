//! `unfinished-trace`: where a job stood when it hung or was killed.

use super::{Deferred, Rule, RuleInfo, deferred_findings};
use crate::ended_process::{EndedProcess, EndedThread};
use crate::finding::{Finding, MOST_SITES, Severity, Site};
use crate::model::{Step, Topics};
use crate::process::Process;
use crate::words::counted;

pub const INFO: RuleInfo = RuleInfo {
    name: "unfinished-trace",
    summary: "a process hung, was killed or is still running: where each thread and rank stood",
    page: include_str!("unfinished_trace.md"),
    thresholds: &[],
    topics: Topics::NONE,
    start: |_| Box::<Unfinished>::default(),
};

#[derive(Default)]
struct Unfinished(Vec<Finding>);

impl Rule for Unfinished {
    fn observe(&mut self, _: &Process, _: &Step) {}

    /// The first unfinished process reports for the job, so that all ranks stand in one table.
    fn defer(&self, _: &Process) -> Option<Deferred> {
        Some(Box::new(|process, all| {
            let is_first = || all.iter().find(|it| is_unfinished(it)).is_some_and(|it| it.origin == process.origin);
            if is_unfinished(process) && is_first() { vec![describe(all)] } else { Vec::new() }
        }))
    }

    fn survey(&mut self, process: &Process, all: &[Process]) {
        self.0 = deferred_findings(self, process, all);
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        self.0
    }
}

fn stuck_calls(process: &EndedProcess) -> Vec<(&EndedThread, &Site)> {
    if process.tally.end.is_some() {
        return Vec::new();
    }
    process.threads.iter().filter_map(|thread| Some((thread, thread.inside.as_ref()?))).collect()
}

fn is_of_interest(process: &EndedProcess) -> bool {
    process.tally.launches > 0 || process.tally.replays > 0 || !stuck_calls(process).is_empty()
}

fn is_unfinished(process: &EndedProcess) -> bool {
    process.tally.end.is_none() && process.endings.crash.is_none() && is_of_interest(process)
}

fn name(process: &EndedProcess) -> String {
    process.info.rank.map_or_else(|| format!("pid {}", process.info.pid), |rank| format!("rank {rank}"))
}

fn describe(all: &[EndedProcess]) -> Finding {
    let mut shown: Vec<_> = all.iter().filter(|process| is_of_interest(process)).collect();
    shown.sort_by_key(|process| (process.info.rank, process.info.pid));
    let unfinished = shown.iter().filter(|process| is_unfinished(process)).count();
    let message =
        format!("the trace has no end for {}: killed, hung, or still running", counted(unfinished as u64, "process"));
    let replays = || shown.iter().filter(|process| process.info.rank.is_some()).map(|process| process.tally.replays);
    let help = match replays().min() == replays().max() {
        true => {
            "a thread that stays inside a sync is waiting for the GPU; one in no call is busy or blocked outside CUDA"
        }
        false => "the ranks differ in their replays: if the graphs hold collectives, those ahead wait for those behind",
    };
    let mut finding = Finding::new(Severity::Note, message, help);
    for process in &shown {
        for (_, call) in stuck_calls(process) {
            if finding.sites.len() < MOST_SITES && finding.sites.iter().all(|site| site.stack != call.stack) {
                let label = format!("{} is inside {}", name(process), call.label);
                finding.sites.push(Site { label, ..call.clone() });
            }
        }
    }
    finding.notes = aligned(&shown.iter().map(|process| row(process)).collect::<Vec<_>>());
    finding
}

fn row(process: &EndedProcess) -> [String; 4] {
    let last_graph = process.last_replayed.map(|graph| format!("last {graph}"));
    let inside = |(thread, call): (&EndedThread, &Site)| format!("{} inside {}", thread.description, call.label);
    let stuck = stuck_calls(process).into_iter().map(inside).reduce(|all, one| format!("{all}, {one}"));
    let last_call = process.threads.first().and_then(|thread| thread.last_calls.last());
    let state = match process.tally.end {
        Some(cause) => format!("ended ({})", cause.as_str_name().to_lowercase()),
        None => stuck.or_else(|| Some(format!("in no driver call since {}", last_call?.0))).unwrap_or_default(),
    };
    [name(process), counted(process.tally.replays, "replay"), last_graph.unwrap_or_default(), state]
}

fn aligned(rows: &[[String; 4]]) -> Vec<String> {
    let [name, replays, graph] = [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().map(|row| format!("{:name$}  {:>replays$}  {:graph$}  {}", row[0], row[1], row[2], row[3])).collect()
}
