//! Native stacks become files and lines only with the very binary that ran.

use std::fs;
use std::path::Path;

use graphwatch_tests::{Report, Run, analyze, build};
use serde_json::{Value, json};

fn location(report: &Report) -> &Value {
    &report.only("capture-unsafe-call").0["sites"][0]["location"]
}

fn copy(from: &Path, to: &Path) {
    // By another process: a file that this one writes could be held open by a concurrent fork, and then not run.
    Run::bare("cp").args([from, to]).succeed();
}

#[test]
fn an_inlined_function_is_blamed_with_its_caller() {
    // A fresh copy, since source is quoted only if it is no newer than the binary, and builds are cached.
    let folder = tempfile::tempdir().unwrap();
    copy(&build::program_with("reporting", &["-O2"]), folder.path());
    let report = Run::new(folder.path().join("reporting")).arg("broken").succeed().analyze();
    assert_eq!(location(&report)["function"], "wait_for");
    assert_eq!(location(&report)["source"], "cuStreamSynchronize(stream);  // <- sync");
    assert!(report.only("capture-unsafe-call").blames("// <- caller"));
}

#[test]
fn a_rebuilt_binary_gives_offsets_and_a_moved_one_needs_a_mapping() {
    let (cluster, laptop) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let program = cluster.path().join("solver");
    copy(&build::program("reporting"), &program);
    let finished = Run::new(&program).arg("broken").succeed();
    fs::rename(&program, laptop.path().join("solver")).unwrap();
    copy(&build::program_with("reporting", &["-O2"]), &program);

    let report = finished.analyze();
    assert_eq!(location(&report)["file"], Value::Null);
    assert_eq!(location(&report)["library"], program.to_str().unwrap());
    assert!(location(&report)["offset"].as_str().unwrap().starts_with("0x"));

    let mapping = format!("{}={}", cluster.path().display(), laptop.path().display());
    assert_eq!(location(&analyze(&finished.trace_path(), &["--path-map", &mapping]))["function"], "wait_for");
}

#[test]
fn without_debug_info_the_symbol_table_names_the_function() {
    let report = Run::new(build::program_with("reporting", &["-g0"])).arg("broken").succeed().analyze();
    assert_eq!((&location(&report)["function"], &location(&report)["line"]), (&"capture_step".into(), &Value::Null));
}

#[test]
fn behind_a_static_runtime_each_line_is_one_finding_and_one_holder() {
    for debug_info in ["-g", "-g0"] {
        let report = Run::new(build::program_with("static_runtime", &["-O0", debug_info])).succeed().analyze();
        let at = |place: &Value, count: &Value| json!([place["location"]["function"], count]);
        let findings: Vec<_> = report.findings().iter().map(|it| at(&it.0["sites"][0], &it.0["count"])).collect();
        assert_eq!(findings, [json!(["first_stage", 3]), json!(["second_stage", 1])], "{debug_info}");
        let holders = report.json["profile"][0]["memory"]["sites"].as_array().unwrap();
        let holders: Vec<_> = holders.iter().map(|holder| at(holder, &holder["bytes"])).collect();
        assert_eq!(holders, [json!(["allocate_a_layer", 12 << 20]), json!(["allocate_the_table", 8 << 20])]);
    }
}
