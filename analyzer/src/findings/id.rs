//! Gives each finding an id that stays the same in another run, on another rank, in another folder, and after
//! unrelated lines move.
//!
//! The id is a hash of the rule and of the file name and function of the leading sites. A trace holds no source text,
//! so the causes that share all of those are numbered in the order of their lines.
//!
//! Users store ids. Any change to what is hashed here changes all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hasher;

use fnv::FnvHasher;

use crate::finding::{Finding, Site};
use crate::knowledge::generated_names::{stable_file_name, stable_function};
use crate::stacks::{ShownFrame, StackReader};

/// Later sites are context, which depends on timing and on what else the run did.
const LEADING_SITES: usize = 2;

/// One id for each finding of a report, all different.
pub fn of_each(findings: &[Finding], stacks: &mut StackReader) -> Vec<String> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (position, finding) in findings.iter().enumerate() {
        let locate = |site: &Site| stacks.read(&site.stack, "").location().cloned().unwrap_or_default();
        let locations: Vec<_> = finding.sites.iter().map(locate).collect();
        let lines: Vec<_> = locations.iter().map(line_or_offset).collect();
        let order = (lines, Reverse(finding.severity), without_quantities(&finding.message), position);
        by_key.entry(key(finding, &locations)).or_default().push(order);
    }
    let mut ids = vec![String::new(); findings.len()];
    for (key, mut alike) in by_key {
        alike.sort();
        for (earlier, (.., position)) in alike.into_iter().enumerate() {
            ids[position] = if earlier == 0 { format!("{key:016x}") } else { format!("{key:016x}-{}", earlier + 1) };
        }
    }
    ids
}

/// FNV-1a, which has one definition, over plain bytes.
fn key(finding: &Finding, locations: &[ShownFrame]) -> u64 {
    let mut parts: Vec<_> = locations.iter().take(LEADING_SITES).flat_map(file_and_function).collect();
    if parts.iter().all(String::is_empty) {
        parts = vec![without_quantities(&finding.message)];
    }
    let mut hasher = FnvHasher::default();
    hasher.write(finding.rule.as_bytes());
    for part in parts {
        hasher.write(b"\0");
        hasher.write(part.as_bytes());
    }
    hasher.finish()
}

fn file_and_function(frame: &ShownFrame) -> [String; 2] {
    // A framework's frames change with its version, and generated ones with every compile.
    if frame.plumbing {
        return Default::default();
    }
    let file = match &frame.library {
        // The trace names the library. Its source file would be known only where debug info is at hand.
        Some(library) => file_name(library).split('.').next().unwrap_or_default(),
        None => stable_file_name(frame.file.as_deref().unwrap_or_default()),
    };
    [file, stable_function(frame.function.as_deref().unwrap_or_default())].map(str::to_owned)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn line_or_offset(frame: &ShownFrame) -> (Option<u32>, Option<u64>) {
    let offset = frame.offset.as_deref().and_then(|hex| u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok());
    (frame.line, offset)
}

/// Drops each word with a digit in it, and the unit or plural that may follow a number.
fn without_quantities(message: &str) -> String {
    let mut kept = Vec::new();
    let mut follows_number = false;
    for word in message.split_whitespace() {
        if !follows_number && !word.contains(|character: char| character.is_ascii_digit()) {
            kept.push(word);
        }
        follows_number = word.chars().all(|character| character.is_ascii_digit() || character == '.');
    }
    kept.join(" ")
}
