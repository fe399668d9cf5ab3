//! Every program of the GPU suite, from its recorded trace.

use std::process::Command;

use graphwatch_tests::build;

#[test]
fn every_recorded_program_gets_its_verdict_and_the_findings_of_the_snapshot() {
    let mut gate = Command::new("python3");
    gate.arg("-B").arg(build::source("gpu/run.py")).arg("gate").arg("--bin").arg(build::command().parent().unwrap());
    let output = gate.output().expect("the gate needs python3");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
}
