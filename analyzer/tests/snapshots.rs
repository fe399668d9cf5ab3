//! Whole reports on traces from a real GPU. After a deliberate change, accept the new ones with
//! `INSTA_UPDATE=always cargo test -p graphwatch --test snapshots`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

fn shipped_traces() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/traces")
}

/// From the traces' own folder, where no source file is found: an edit to a program changes no snapshot.
fn analyze(trace: &str, format: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphwatch"));
    command.current_dir(shipped_traces()).env("NO_COLOR", "1");
    let output = command.args(["analyze", trace, "--no-perfetto", "--format", format]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn text_of_a_broken_capture() {
    insta::assert_snapshot!(analyze("moe_boolean_mask.bug.pb", "text"));
}

#[test]
fn text_of_two_ranks() {
    insta::assert_snapshot!(analyze("torchrun_two_ranks.pb", "text"));
}

#[test]
fn json_of_a_broken_capture() {
    insta::assert_snapshot!(analyze("offload_prefetch_unjoined.bug.pb", "json"));
}

fn field_names(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => {
            // The keys in `calls` are data: the names of driver functions.
            let nested = fields.iter().filter(|(name, _)| *name != "calls").flat_map(|(_, value)| field_names(value));
            fields.keys().cloned().chain(nested).collect()
        }
        Value::Array(items) => items.iter().flat_map(field_names).collect(),
        _ => BTreeSet::new(),
    }
}

#[test]
fn every_json_field_is_documented() {
    let reports = ["crash_in_capture.pb", "torchrun_two_ranks.pb"].map(|trace| analyze(trace, "json"));
    let mut fields = field_names(&reports.iter().map(|json| serde_json::from_str::<Value>(json).unwrap()).collect());
    assert!(fields.contains("build_id"));
    fields.retain(|field| !include_str!("../../docs/json.md").contains(&format!("`{field}`")));
    assert_eq!(fields, BTreeSet::new(), "missing from docs/json.md");
}
