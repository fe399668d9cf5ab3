//! Crashes under a real Python, and in its children.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use graphwatch_tests::{Finding, Finished, Run, build};

use super::{files_in, program, same_as_bare};

fn prepare(run: Run, scenario: &str) -> Run {
    run.arg("-B").arg(build::source("programs/flight/scenarios.py")).arg(scenario).env("DYING", program("dying"))
}

fn python(scenario: &str) -> Finished {
    same_as_bare(Path::new("python3"), |run| prepare(run, scenario))
}

#[test]
fn children_of_every_kind_leave_no_mark() {
    let finished = python("healthy_children");
    assert!(finished.status.success(), "{}", finished.stderr);
    assert_eq!(files_in(finished.folder()), [""; 0]);
}

#[test]
fn faulthandler_still_speaks_and_the_fault_is_still_known() {
    let finished = prepare(Run::new("python3"), "fault_with_faulthandler").finish();
    assert_eq!(finished.status.signal(), Some(libc::SIGSEGV));
    assert!(finished.stderr.contains("Fatal Python error: Segmentation fault"), "{}", finished.stderr);
    let report = finished.analyze();
    assert!(report.only("crash").says("a null pointer") && report.only("crash").blames("# the fault"));
}

#[test]
fn the_line_that_started_a_crashed_child_is_blamed() {
    for scenario in ["by_subprocess", "by_fork", "by_posix_spawn", "through_a_shell", "by_system", "by_multiprocessing"]
    {
        let finished = prepare(Run::new("python3"), scenario).succeed();
        let report = finished.analyze();
        assert!(report.only("crash").blames(&format!("# {scenario}")), "{scenario}: {:#}", report.json["findings"]);
    }
}

fn assert_reproduces(crash: Finding) {
    let notes = crash.0["notes"].as_array().unwrap();
    let command = notes.iter().find_map(|note| note.as_str()?.strip_prefix("reproduce: ")).expect("a command");
    let again = Run::bare("sh").args(["-c", &format!("{command}; echo $?")]).succeed();
    assert_eq!(again.stdout, "139\n", "{command}\n{}", again.stderr);
}

#[test]
fn a_compilers_input_outlives_its_temporary_folder_outside_the_trace() {
    for scenario in ["known_compiler", "unknown_compiler"] {
        let finished = python(scenario);
        assert_reproduces(finished.analyze().only("crash"));
        assert!(!std::fs::read(finished.trace_path()).unwrap().escape_ascii().to_string().contains("source that"));
    }
}

#[test]
fn a_compiler_that_keeps_crashing_is_one_finding_and_fills_no_disk() {
    let finished = python("many_crashes");
    assert_eq!(finished.analyze().only("crash").count(), 20);
    let kept =
        finished.folder().join(files_in(finished.folder()).into_iter().find(|it| it.contains("crashes")).unwrap());
    assert_eq!(files_in(&kept).len(), 16);
}

#[test]
#[ignore = "needs TEST_CUTILE_PYTHON: a Python with tests/programs/flight/cutile/requirements.txt"]
fn a_real_crash_of_the_tile_compiler_is_explained_and_reproduced() {
    let python = std::env::var("TEST_CUTILE_PYTHON").expect("TEST_CUTILE_PYTHON is set");
    let program = build::source("programs/flight/cutile/tile_compiler_crash.py");
    let run = |variant| Run::new(&python).arg(&program).arg(variant).succeed();
    assert_eq!(files_in(run("ok").folder()), [""; 0]);

    let finished = run("bug");
    let report = finished.analyze();
    let crash = report.only("crash");
    assert!(crash.says("SIGSEGV in tileiras+0x") && crash.says("--gpu-name sm_120") && crash.blames("# <- blame"));
    let in_compiler = |frame: &&serde_json::Value| frame["library"].as_str().is_some_and(|it| it.ends_with("tileiras"));
    assert!(crash.frames().filter(in_compiler).count() > 10);
    assert_reproduces(crash);
}
