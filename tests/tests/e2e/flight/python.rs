//! Crashes under a real Python, and in its children.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use graphwatch_tests::{Finished, Run, build};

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

#[test]
fn a_compilers_input_outlives_its_temporary_folder() {
    for scenario in ["known_compiler", "unknown_compiler"] {
        let finished = python(scenario);
        let report = finished.analyze();
        let notes = report.only("crash").0["notes"].as_array().unwrap();
        let command = notes.iter().find_map(|note| note.as_str()?.strip_prefix("reproduce: ")).expect(scenario);
        let again = Run::bare("sh").args(["-c", &format!("{command}; echo $?")]).succeed();
        assert_eq!(again.stdout, "139\n", "{command}\n{}", again.stderr);
        assert!(!std::fs::read(finished.trace_path()).unwrap().escape_ascii().to_string().contains("source that"));
    }
}
