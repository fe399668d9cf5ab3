//! Makes one finding of the same bug on many ranks, or reached by many routes.

use rustc_hash::FxHashMap;

use super::stack::StackReader;
use crate::finding::{Finding, Severity, Site};
use crate::model::is_plumbing;

/// Sizes, addresses and graph numbers differ from rank to rank, so only the rule and the places count.
#[derive(PartialEq, Eq, Hash)]
struct Cause<'a> {
    rule: &'a str,
    severity: Severity,
    places: Vec<Vec<(&'a str, u64)>>,
    /// Without its digits, and only where there is no place to go by.
    message: String,
}

/// Two findings from one process stay apart: its rule has already said that they differ.
pub fn across_processes(findings: &[Finding]) -> Vec<Finding> {
    let mut folded: Vec<Finding> = Vec::new();
    let mut positions: FxHashMap<Cause, Vec<usize>> = FxHashMap::default();
    for finding in findings {
        let alike = positions.entry(cause(finding)).or_default();
        let elsewhere = |earlier: &Finding| finding.processes.iter().all(|index| !earlier.processes.contains(index));
        match alike.iter().find(|position| elsewhere(&folded[**position])) {
            Some(position) => {
                let earlier = &mut folded[*position];
                earlier.count = earlier.count.saturating_add(finding.count);
                earlier.processes.extend(&finding.processes);
            }
            None => {
                alike.push(folded.len());
                folded.push(finding.clone());
            }
        }
    }
    folded
}

/// The rules tell native calls apart by their whole stacks, having no symbols. This joins those at the same lines.
pub fn across_routes(findings: Vec<Finding>, stacks: &mut StackReader) -> Vec<Finding> {
    let mut folded: Vec<Finding> = Vec::new();
    let mut positions = FxHashMap::default();
    for finding in findings {
        let lines = finding.sites.iter().map(|site| native_line(site, stacks)).collect::<Option<Vec<_>>>();
        let lines = lines.filter(|lines| !lines.is_empty());
        let cause = lines.map(|lines| (finding.rule, finding.severity, without_digits(&finding.message), lines));
        match cause.map(|cause| *positions.entry(cause).or_insert(folded.len())).and_then(|at| folded.get_mut(at)) {
            Some(earlier) => {
                earlier.count = earlier.count.saturating_add(finding.count);
                earlier.processes.extend(finding.processes);
                earlier.processes.sort_unstable();
                earlier.processes.dedup();
            }
            None => folded.push(finding),
        }
    }
    folded
}

fn native_line(site: &Site, stacks: &mut StackReader) -> Option<String> {
    let is_native = site.stack.iter().all(|frame| frame.native.is_some());
    let stack = is_native.then(|| stacks.read(&site.stack, ""))?;
    stack.frames.iter().find(|frame| !frame.plumbing)?.line_key().map(str::to_owned)
}

fn without_digits(message: &str) -> String {
    message.replace(|character: char| character.is_ascii_digit(), "")
}

fn cause(finding: &Finding) -> Cause<'_> {
    let places: Vec<_> = finding.sites.iter().map(place).collect();
    let message = if places.iter().all(Vec::is_empty) { &finding.message } else { "" };
    Cause { rule: finding.rule, severity: finding.severity, places, message: without_digits(message) }
}

/// The innermost Python line that is the user's, since generated files differ between ranks, or all native frames.
fn place(site: &Site) -> Vec<(&str, u64)> {
    match site.stack.iter().find(|frame| frame.native.is_none() && !is_plumbing(&frame.file)) {
        Some(frame) => vec![(&frame.file, frame.line.into())],
        None => site.stack.iter().flat_map(|frame| &frame.native).map(|at| (at.library.as_str(), at.offset)).collect(),
    }
}
