//! Each way of starting a child.

use std::path::Path;

use graphwatch_protos::trace::event::Kind;
use graphwatch_tests::{Finished, Run};

use super::{calls_by_process, counted_calls, files_in, program, same_as_bare};

const WAYS: [&str; 11] = [
    "fork_execv",
    "fork_execl",
    "vfork_execve",
    "vfork_execvp",
    "vfork_execle",
    "spawn_wait",
    "spawnp_wait4",
    "spawn_waitid",
    "spawn_reap_in_handler",
    "by_system",
    "by_popen",
];

fn start(way: &str, scenario: &str, calls: &str, parent_calls: &str) -> Finished {
    same_as_bare(&program("parent"), |run| {
        run.arg(way).arg(program("dying")).args([scenario, calls]).env("PARENT_CALLS", parent_calls)
    })
}

#[test]
fn parent_and_child_share_one_complete_trace() {
    for way in WAYS {
        let finished = start(way, "normal_exit", "30", "50");
        assert_eq!(files_in(finished.folder()), ["trace.pb"], "{way}");
        assert_eq!(calls_by_process(&finished.trace_path()), [30, 100], "{way}");
        let trace = finished.trace();
        let parent = trace.processes.iter().find(|process| process.info.pid == finished.pid).unwrap();
        let names_child =
            |kind: &&Kind| matches!(kind, Kind::ChildStart(child) if child.command.concat().contains("normal_exit"));
        assert_eq!(parent.kinds().filter(names_child).count(), 1, "{way}");
        let report = finished.analyze();
        assert!(report.alarms().is_empty() && report.json["coverage"]["complete"] == true, "{way}: {:#}", report.json);
    }
}

#[test]
fn a_crash_seen_by_child_and_parent_is_one_finding() {
    for way in WAYS.into_iter().chain(["fork_only", "die_like_child"]) {
        let finished = start(way, "null_write", "1", "0");
        let report = finished.analyze();
        let crash = report.only("crash");
        assert!(
            crash.count() == 1 && crash.blames("// the fault") && crash.says("null_write 1"),
            "{way}: {:#}",
            crash.0
        );
    }
}

#[test]
fn the_parent_reports_a_child_that_could_not() {
    for way in WAYS {
        let finished = start(way, "fault_while_blocked", "1", "0");
        let report = finished.analyze();
        let crash = report.only("crash");
        assert!(
            crash.says("died of SIGSEGV") && crash.says("only its parent") && crash.says("fault_while_blocked"),
            "{way}"
        );
    }
}

#[test]
fn a_child_that_lost_the_library_is_named() {
    let finished = start("fork_without_library", "null_write", "1", "5");
    let report = finished.analyze();
    assert!(report.only("crash").says("only its parent"));
    let lost = report.json["coverage"]["children_without_library"].as_array().unwrap();
    assert_eq!(lost.iter().map(|command| command[1].as_str().unwrap()).collect::<Vec<_>>(), ["null_write"]);
}

#[test]
fn a_child_that_is_killed_on_purpose_has_not_crashed() {
    let finished = start("kill_children", "waits_quietly", "1", "5");
    assert_eq!(finished.analyze().alarms(), [""; 0]);
}

#[test]
fn secrets_in_commands_never_reach_the_trace() {
    let line = format!("HF_TOKEN=hunter2 '{}' null_write 1 --api-key hunter2; true", program("dying").display());
    let finished = Run::new("sh").args(["-c", &line]).env("PRIVATE", "hunter2").succeed();
    assert!(finished.analyze().only("crash").says("--api-key '***'"));
    let chunks: Vec<_> = finished.trace().processes.into_iter().map(|it| (it.chunks, it.events, it.texts)).collect();
    assert!(!format!("{chunks:?}").contains("hunter2"));
}

#[test]
fn sixteen_threads_that_fork_lose_and_repeat_nothing() {
    let (threads, rounds, calls) = (16, 8, 500);
    let finished = Run::new(program("stress")).args([threads, rounds, calls].map(|n: usize| n.to_string())).succeed();
    let trace = finished.trace();
    let (parents, forks): (Vec<_>, Vec<_>) = trace.processes.iter().partition(|it| it.info.pid == finished.pid);
    assert_eq!(parents.iter().map(|parent| counted_calls(parent)).collect::<Vec<_>>(), [threads * rounds * calls]);
    assert_eq!(parents[0].kinds().filter(|kind| matches!(kind, Kind::ChildStart(_))).count(), threads * rounds / 2);
    assert_eq!(forks.iter().map(|fork| counted_calls(fork)).collect::<Vec<_>>(), vec![1; threads * rounds / 2]);
    assert_eq!(finished.analyze().json["coverage"]["complete"], true);
}

#[test]
fn a_forked_child_can_load_a_library_whatever_the_recorder_was_doing() {
    Run::new(program("forked_loader")).succeed();
}

#[test]
fn a_real_compiler_works_as_before() {
    let source = graphwatch_tests::build::source("programs/flight/plugin.c");
    let finished = same_as_bare(Path::new("cc"), |run| run.args(["-shared", "-o", "plugin.so"]).arg(&source));
    assert_eq!(files_in(finished.folder()), ["plugin.so"]);
}
