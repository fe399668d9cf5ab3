//! Makes one finding of the same bug on many ranks, or reached by many routes.

use rustc_hash::FxHashMap;

use crate::finding::{Finding, Severity, Site};
use crate::knowledge::frames::is_plumbing;
use crate::stacks::StackReader;

/// Sizes, addresses and graph numbers differ from rank to rank, so only the rule and the places count.
#[derive(PartialEq, Eq, Hash)]
struct Cause {
    rule: &'static str,
    severity: Severity,
    places: Vec<Vec<(String, u64)>>,
    /// Without its digits, and only where there is no place to go by.
    message: String,
}

/// Folds findings as they arrive, so that a bug on a thousand ranks takes the memory of one.
#[derive(Default)]
pub struct AcrossProcesses {
    folded: Vec<Finding>,
    positions: FxHashMap<Cause, Vec<usize>>,
}

impl AcrossProcesses {
    /// In order of first arrival.
    pub fn into_vec(self) -> Vec<Finding> {
        self.folded
    }

    /// Two findings from one process stay apart: its rule has already said that they differ.
    pub fn add(&mut self, finding: Finding) {
        let alike = self.positions.entry(cause(&finding)).or_default();
        let is_elsewhere =
            |earlier: &Finding| finding.processes.iter().all(|index| earlier.processes.binary_search(index).is_err());
        match alike.iter().find(|&&position| is_elsewhere(&self.folded[position])) {
            Some(&position) => absorb(&mut self.folded[position], finding),
            None => {
                alike.push(self.folded.len());
                self.folded.push(finding);
            }
        }
    }
}

/// Keeps the first finding's details, and its processes in ascending order.
fn absorb(first: &mut Finding, repeat: Finding) {
    first.count = first.count.saturating_add(repeat.count);
    for process in repeat.processes {
        if let Err(position) = first.processes.binary_search(&process) {
            first.processes.insert(position, process);
        }
    }
}

/// The rules tell native calls apart by their whole stacks, having no symbols. This joins those at the same lines.
pub fn across_routes(findings: Vec<Finding>, stacks: &mut StackReader) -> Vec<Finding> {
    let mut folded: Vec<Finding> = Vec::new();
    let mut positions = FxHashMap::<_, usize>::default();
    for finding in findings {
        let lines = finding.sites.iter().map(|site| native_line(site, stacks)).collect::<Option<Vec<_>>>();
        if let Some(lines) = lines
            && !lines.is_empty()
        {
            let cause = (finding.rule, finding.severity, without_digits(&finding.message), lines);
            if let Some(&position) = positions.get(&cause) {
                absorb(&mut folded[position], finding);
                continue;
            }
            positions.insert(cause, folded.len());
        }
        folded.push(finding);
    }
    folded
}

fn native_line(site: &Site, stacks: &mut StackReader) -> Option<String> {
    if site.stack.iter().any(|frame| frame.native.is_none()) {
        return None;
    }
    stacks.read(&site.stack, "").frames.iter().find(|frame| !frame.plumbing)?.line_key().map(str::to_owned)
}

fn without_digits(message: &str) -> String {
    message.replace(|character: char| character.is_ascii_digit(), "")
}

fn cause(finding: &Finding) -> Cause {
    let places: Vec<_> = finding.sites.iter().map(place).collect();
    let message = if places.iter().all(Vec::is_empty) { &finding.message } else { "" };
    Cause { rule: finding.rule, severity: finding.severity, places, message: without_digits(message) }
}

/// The innermost Python line that is the user's, since generated files differ between ranks, or all native frames.
fn place(site: &Site) -> Vec<(String, u64)> {
    match site.stack.iter().find(|frame| frame.native.is_none() && !is_plumbing(&frame.file)) {
        Some(frame) => vec![(frame.file.clone(), frame.line.into())],
        None => site.stack.iter().flat_map(|frame| &frame.native).map(|at| (at.library.clone(), at.offset)).collect(),
    }
}
