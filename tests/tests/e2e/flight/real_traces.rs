//! Traces that tests/gpu/checks/injected_faults.py and torchrun.py recorded on an H200.

use std::path::PathBuf;

use graphwatch_tests::{analyze, build};

fn shipped(name: &str) -> PathBuf {
    build::source("../examples/traces").join(name)
}

#[test]
fn a_crash_in_a_capture_after_a_compile_has_its_context() {
    let report = analyze(&shipped("crash_in_capture.pb"), &[]);
    assert_eq!((report.alarms(), report.exit_code), (vec!["crash"], Some(1)));
    let crash = report.only("crash");
    for phrase in
        ["SIGSEGV in libc.so.6+0x19bc5c", "called from _ctypes", "a null pointer", "NVIDIA H200", "libnvrtc.so.13"]
    {
        assert!(crash.says(phrase), "{phrase}: {:#}", crash.0);
    }
    let line_of = |label: &str| {
        let mut sites = crash.0["sites"].as_array().unwrap().iter();
        sites.find(|site| site["label"].as_str().unwrap().starts_with(label)).expect(label)["location"]["line"].as_u64()
    };
    let labels = ["context, not the cause: nvrtcCompileProgram", "a capture had been open", "Python was here"];
    assert_eq!(labels.map(line_of), [22, 23, 25].map(Some));
}

#[test]
fn torchrun_gives_one_whole_trace_with_both_ranks() {
    let report = analyze(&shipped("torchrun_two_ranks.pb"), &[]);
    assert_eq!(report.alarms(), [""; 0]);
    let processes = report.json["processes"].as_array().unwrap().iter();
    let mut ranks: Vec<_> = processes.filter_map(|it| it["rank"].as_u64().zip(it["replays"].as_u64())).collect();
    ranks.retain(|&(_, replays)| replays > 0);
    ranks.sort_unstable();
    assert_eq!(ranks, [(0, 12), (1, 12)]);
    assert_eq!(report.json["coverage"]["complete"], true);
}
