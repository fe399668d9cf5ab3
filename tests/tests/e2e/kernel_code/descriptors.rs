//! A cuBLASLt product has the operands that its descriptors give at the time of the call.

use std::path::Path;

use graphwatch_tests::{Run, build};
use serde_json::Value;

use super::compiled::nodes;

/// For each node: its buffers by letter, with their modes and extents.
const OPERANDS: [&str; 8] = [
    "a read 64, b read 64, d written 128",
    "b read 64, c read 64, d read 128, e written 128",
    "a read 64, b read 64, d written 256",
    "a read 64, b read 64, d written null",
    "a read 64, b read 64, d written 128, e read null",
    "a read 64, b read 64, d written 128, f read null",
    "a read 16, b read 16, d written 128, e read null, f read null",
    "a read 64, b read 64, e written 128",
];

fn program() -> Run {
    let flags = ["-shared", "-fPIC", build::driver().to_str().unwrap()];
    let library = build::compile("libcublasLt.so.13", &[build::source("programs/code/fake_lt.c")], &flags);
    Run::new(build::program_with("code/descriptors", &[library.to_str().unwrap()]))
}

/// Each node's operands, and the queries that a repeated product took.
fn operands_and_queries(run: Run) -> (Vec<String>, u64) {
    let recorded = run.succeed();
    let (_, [buffers @ .., queries]) = recorded.process_and_numbers::<7>();
    let operand = |access: &Value| {
        let buffer = buffers.iter().zip('a'..).find(|(address, _)| access["address"] == format!("{address:#x}"));
        format!("{} {} {}", buffer.unwrap().1, access["mode"].as_str().unwrap(), access["bytes"])
    };
    let operands = |node: &Value| {
        let mut operands: Vec<_> = node["accesses"].as_array().unwrap().iter().map(operand).collect();
        operands.sort();
        operands.join(", ")
    };
    (nodes(&recorded, Path::new("off")).iter().map(operands).collect(), queries)
}

#[test]
fn equal_descriptors_are_queried_once_and_changed_ones_again() {
    let (operands, queries) = operands_and_queries(program());
    assert_eq!(operands, OPERANDS);
    assert_eq!(queries, 0);
}

#[test]
fn descriptors_of_unknown_size_are_queried_at_every_call() {
    let (operands, queries) = operands_and_queries(program().env("CLEARS_ROOM", "1"));
    assert_eq!(operands, OPERANDS);
    assert_ne!(queries, 0);
}
