//! Turns a replay's outcome into one [`Report`], which is then printed as text or as JSON. Nothing here knows a rule.

mod baseline;
mod coverage;
mod filter;
mod github;
mod processes;
mod text;

use std::path::PathBuf;

use serde::Serialize;

use baseline::BaselineUse;
pub(crate) use baseline::{Baseline, BaselineError};
pub use coverage::Coverage;
pub use filter::{Filter, Ignore};
pub(crate) use github::notice as github_notice;
use processes::ProcessEntry;
pub(crate) use processes::did_gpu_work;

use crate::ended_process::EndedProcess;
use crate::finding::{Finding, Severity};
use crate::findings::{fold, id};
use crate::input::Damage;
pub use crate::stacks::{PathMapping, ShownFrame, ShownStack, StackReader};
use crate::summary::Profile;

/// Raised when a field of the JSON goes or changes its meaning, not when one is added.
const SCHEMA: u32 = 1;

/// What an analysis found, and what it could not see. `Display` gives the text report, with ANSI colours.
// Its fields are the JSON's, as docs/json.md describes them.
#[derive(Serialize)]
pub struct Report {
    schema: u32,
    summary: Totals,
    findings: Vec<ShownFinding>,
    #[serde(skip)]
    ignored_ids: Vec<String>,
    /// Sentences on the paths in options that had no effect.
    #[serde(skip)]
    pub(crate) unused_paths: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<BaselineUse>,
    #[doc(hidden)]
    pub coverage: Coverage,
    profile: Profile,
    /// Where the timeline went, and what it left out.
    pub timeline: Option<String>,
    processes: Vec<ProcessEntry>,
}

#[derive(Serialize)]
struct Totals {
    traces: Vec<String>,
    runs: u64,
    processes: u64,
    captures: u64,
    replays: u64,
    launches: u64,
    events: u64,
    ignored_findings: u64,
}

/// One cause, however often it struck.
#[derive(Serialize)]
pub struct ShownFinding {
    /// The same for the same cause in another run.
    pub id: String,
    /// As `graphwatch explain` names it.
    pub rule: &'static str,
    #[serde(serialize_with = "serialize_severity")]
    pub severity: Severity,
    /// How often it happened, over all its processes.
    pub count: u64,
    /// What happened.
    pub message: String,
    /// What to change.
    pub help: String,
    notes: Vec<String>,
    addresses: Vec<String>,
    /// Where it was found, as positions in the JSON's `processes`.
    pub processes: Vec<usize>,
    ranks: Vec<u32>,
    /// At most five, the most telling first.
    pub sites: Vec<ShownSite>,
}

/// One of the places that a finding points at.
#[derive(Serialize)]
pub struct ShownSite {
    /// What happened there, such as "freed here".
    pub label: String,
    /// The kernel's id for it; 0 if unknown.
    pub thread: u32,
    /// In CLOCK_MONOTONIC nanoseconds.
    #[serde(skip)]
    pub time: u64,
    thread_name: String,
    /// Those that the program had named, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<String>,
    /// The frame to look at.
    pub location: Option<ShownFrame>,
    pub stack: ShownStack,
}

/// What was read, and how that went.
pub struct Input {
    pub paths: Vec<PathBuf>,
    pub damage: Vec<Damage>,
}

impl Report {
    /// `findings` are in the report's order, and already folded across processes.
    pub(crate) fn of(
        findings: Vec<Finding>,
        processes: &[EndedProcess],
        profile: Profile,
        input: &Input,
        filter: &Filter,
        stacks: &mut StackReader,
    ) -> Self {
        stacks.prepare(findings.iter().flat_map(|finding| &finding.sites).flat_map(|site| &site.stack));
        let findings = fold::across_routes(findings, stacks);
        let cited = |finding: &Finding| Some(&processes.get(*finding.processes.first()?)?.cited);
        let ids = id::of_each(&findings, cited, stacks);
        let shown = |(finding, id)| ShownFinding::new(finding, id, processes, stacks);
        let (findings, ignored): (Vec<_>, Vec<_>) =
            findings.into_iter().zip(ids).map(shown).partition(|finding| filter.keeps(finding));
        let mut unused_paths = filter.unmatched(&findings, &ignored);
        if stacks.mappings_have_failed() {
            unused_paths
                .push("--path-map led to no file: RECORDED must begin a recorded path, and LOCAL hold the rest".into());
        }
        Self {
            unused_paths,
            schema: SCHEMA,
            summary: Totals::new(input, processes, ignored.len()),
            findings,
            ignored_ids: ignored.into_iter().map(|finding| finding.id).collect(),
            baseline: None,
            coverage: Coverage::new(processes, &input.damage, profile.timed_replays()),
            profile,
            timeline: None,
            processes: processes.iter().map(ProcessEntry::new).collect(),
        }
    }

    /// Whether every process ran to its end, and nothing is missing from the traces.
    pub fn is_complete(&self) -> bool {
        self.coverage.complete
    }

    /// The most severe first.
    pub fn findings(&self) -> &[ShownFinding] {
        &self.findings
    }

    /// Whether the traces held no event and gave no finding, ignored ones included.
    pub(crate) fn is_empty(&self) -> bool {
        let accepted = self.baseline.as_ref().map_or(0, |baseline| baseline.accepted_findings);
        self.summary.events == 0 && self.all_ids().next().is_none() && accepted == 0
    }

    pub(crate) fn has_replays(&self) -> bool {
        self.summary.replays > 0
    }

    /// Those of the ignored findings too.
    fn all_ids(&self) -> impl Iterator<Item = &str> {
        self.findings.iter().map(|finding| &finding.id).chain(&self.ignored_ids).map(String::as_str)
    }

    /// `None` if there is no finding.
    pub fn worst_severity(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }

    /// As `graphwatch analyze --format json` prints it.
    pub fn to_json(&self) -> String {
        crate::escape::json(self)
    }
}

impl Totals {
    fn new(input: &Input, processes: &[EndedProcess], ignored_findings: usize) -> Self {
        let sum = |count: fn(&EndedProcess) -> u64| processes.iter().map(count).sum();
        let runs: std::collections::BTreeSet<_> = processes.iter().map(|process| process.origin.run).collect();
        Self {
            traces: input.paths.iter().map(|path| path.display().to_string()).collect(),
            runs: runs.len() as u64,
            processes: processes.len() as u64,
            captures: sum(|process| process.captures),
            replays: sum(|process| process.tally.replays),
            launches: sum(|process| process.tally.launches),
            events: sum(|process| process.tally.events),
            ignored_findings: ignored_findings as u64,
        }
    }
}

impl ShownFinding {
    fn new(finding: Finding, id: String, processes: &[EndedProcess], stacks: &mut StackReader) -> Self {
        let found_in = || finding.processes.iter().filter_map(|index| processes.get(*index));
        let first = found_in().next();
        let ranks: std::collections::BTreeSet<_> = found_in().filter_map(|process| process.info.rank).collect();
        let sites = finding.sites.into_iter().map(|site| {
            let stack = stacks.read(&site.stack, first.map_or("", |process| &process.info.working_directory));
            ShownSite {
                label: site.label,
                thread: site.thread,
                time: site.time,
                thread_name: first.and_then(|process| process.thread_name(site.thread)).unwrap_or_default().to_owned(),
                regions: first.map_or(&[][..], |process| process.cited.regions(site.thread, site.time)).to_vec(),
                location: stack.location().cloned(),
                stack,
            }
        });
        Self {
            id,
            rule: finding.rule,
            severity: finding.severity,
            count: finding.count,
            message: finding.message,
            help: finding.help,
            notes: finding.notes,
            addresses: finding.addresses.iter().map(|address| format!("{address:#x}")).collect(),
            ranks: ranks.into_iter().collect(),
            sites: sites.collect(),
            processes: finding.processes,
        }
    }
}

pub fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Note => "note",
        Severity::Warning => "warning",
        Severity::Error => "error",
    }
}

fn serialize_severity<S: serde::Serializer>(severity: &Severity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(severity_name(*severity))
}
