//! Makes one finding of the same bug on many ranks.

use rustc_hash::FxHashMap;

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

fn cause(finding: &Finding) -> Cause<'_> {
    let places: Vec<_> = finding.sites.iter().map(place).collect();
    let message = if places.iter().all(Vec::is_empty) { &finding.message } else { "" };
    let message = message.replace(|character: char| character.is_ascii_digit(), "");
    Cause { rule: finding.rule, severity: finding.severity, places, message }
}

/// The innermost Python line that is the user's, since generated files differ between ranks, or all native frames.
fn place(site: &Site) -> Vec<(&str, u64)> {
    match site.stack.iter().find(|frame| frame.native.is_none() && !is_plumbing(&frame.file)) {
        Some(frame) => vec![(&frame.file, frame.line.into())],
        None => site.stack.iter().flat_map(|frame| &frame.native).map(|at| (at.library.as_str(), at.offset)).collect(),
    }
}
