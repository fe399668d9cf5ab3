//! The released way for a rule to fold its findings.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::finding::Finding;

/// Bounds a rule's memory on a trace in which everything goes wrong.
const MOST_CAUSES: usize = 1000;

/// Folds the repeats of one cause into one finding.
pub struct Findings<Cause> {
    positions: FxHashMap<Cause, usize>,
    findings: Vec<Finding>,
}

impl<Cause> Default for Findings<Cause> {
    fn default() -> Self {
        Self { positions: FxHashMap::default(), findings: Vec::new() }
    }
}

impl<Cause: Hash + Eq> Findings<Cause> {
    /// Counts one more occurrence of `cause`. Only the first is described.
    pub fn report(&mut self, cause: Cause, describe: impl FnOnce() -> Finding) {
        if let Some(finding) = self.get_mut(&cause) {
            finding.count += 1;
        } else if self.findings.len() < MOST_CAUSES {
            self.positions.insert(cause, self.findings.len());
            self.findings.push(describe());
        }
    }

    pub fn get_mut(&mut self, cause: &Cause) -> Option<&mut Finding> {
        self.positions.get(cause).map(|&position| &mut self.findings[position])
    }

    /// In order of first occurrence.
    pub fn into_vec(self) -> Vec<Finding> {
        self.findings
    }
}
