//! `unfinished-trace`: where a job stood when it hung or was killed.

use super::{Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::{Call, Process, Step, Topics};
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
struct Unfinished(Option<Finding>);

impl Rule for Unfinished {
    fn observe(&mut self, _: &Process, _: &Step) {}

    /// One process speaks for the job, so that all ranks stand in one table.
    fn survey(&mut self, process: &Process, all: &[Process]) {
        if is_unfinished(process)
            && all.iter().find(|it| is_unfinished(it)).is_some_and(|it| it.origin == process.origin)
        {
            self.0 = Some(describe(all));
        }
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        self.0.into_iter().collect()
    }
}

fn stuck_calls(process: &Process) -> Vec<Call> {
    let threads = if process.tally.end.is_none() { process.threads.by_recency() } else { Vec::new() };
    threads.iter().filter_map(|thread| thread.inside).collect()
}

fn is_of_interest(process: &Process) -> bool {
    process.tally.launches > 0 || process.tally.replays > 0 || !stuck_calls(process).is_empty()
}

fn is_unfinished(process: &Process) -> bool {
    process.tally.end.is_none() && process.endings.crash.is_none() && is_of_interest(process)
}

fn name(process: &Process) -> String {
    process.info.rank.map_or_else(|| format!("pid {}", process.info.pid), |rank| format!("rank {rank}"))
}

fn describe(all: &[Process]) -> Finding {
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
    let mut pointed_at = Vec::new();
    for process in &shown {
        for call in stuck_calls(process) {
            let frames = process.definitions.frames(&call);
            if !pointed_at.contains(&frames) {
                let label = format!("{} is inside {}", name(process), process.definitions.api(&call));
                finding = finding.at(process, &call, label);
                pointed_at.push(frames);
            }
        }
    }
    finding.notes = aligned(&shown.iter().map(|process| row(process)).collect::<Vec<_>>());
    finding
}

fn row(process: &Process) -> [String; 4] {
    let definitions = &process.definitions;
    let last_graph = process.threads.last_replay.map(|(graph, _)| format!("last {graph}"));
    let inside = |call: &Call| format!("{} inside {}", definitions.describe_thread(call.thread), definitions.api(call));
    let stuck = stuck_calls(process).iter().map(inside).reduce(|all, one| format!("{all}, {one}"));
    let last_call = process.threads.by_recency().first().and_then(|thread| thread.recent().last());
    let state = match process.tally.end {
        Some(cause) => format!("ended ({})", cause.as_str_name().to_lowercase()),
        None => stuck
            .or_else(|| Some(format!("in no driver call since {}", last_call?.describe(definitions))))
            .unwrap_or_default(),
    };
    [name(process), counted(process.tally.replays, "replay"), last_graph.unwrap_or_default(), state]
}

fn aligned(rows: &[[String; 4]]) -> Vec<String> {
    let [name, replays, graph] = [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().map(|row| format!("{:name$}  {:>replays$}  {:graph$}  {}", row[0], row[1], row[2], row[3])).collect()
}
