//! Each way of dying gives one finding, and leaves the program's end as it was.

use std::os::unix::process::ExitStatusExt;

use graphwatch_tests::{Finished, Report};

use super::{calls_by_process, dying, files_in, program, same_as_bare, shared_object};

fn run(arguments: &[&str]) -> Finished {
    same_as_bare(&program("dying"), |run| run.args(arguments).env("PLUGIN", shared_object("plugin")))
}

fn crash_report(arguments: &[&str], phrases: &[&str]) -> (Finished, Report) {
    let finished = run(arguments);
    let report = finished.analyze();
    assert_eq!(report.alarms(), ["crash"], "{arguments:?}");
    assert_eq!(report.json["coverage"]["complete"], true, "{arguments:?}");
    let crash = report.only("crash");
    assert_eq!(crash.count(), 1);
    for phrase in phrases {
        assert!(crash.says(phrase), "{arguments:?} should say {phrase:?}: {:#}", crash.0);
    }
    (finished, report)
}

const FAULTS: &[(&str, &[&str])] = &[
    ("null_write", &["SIGSEGV in dying+0x", "build id", "0x8, a null pointer", "write_to"]),
    ("read_only_write", &["protection (r--p)"]),
    ("wild_write", &["SIGSEGV", "write_to"]),
    ("bus_error", &["SIGBUS", "past the end"]),
    ("illegal_instruction", &["illegal_instruction"]),
    ("arithmetic", &["SIGFPE in dying+0x"]),
    ("abort", &["SIGABRT in dying+0x", "it aborted"]),
    ("null_call", &["jumped to 0x0", "null_call", "run_scenario"]),
    ("overflow", &["the stack overflowed", "recurse"]),
    ("overflow_on_thread", &["the stack overflowed", "on thread"]),
    ("corrupt_heap", &["SIGABRT", "corrupt_heap"]),
    ("smashed_stack", &["a null pointer", "write_to"]),
    ("many_threads", &["a null pointer"]),
    ("unloaded_library", &["plugin was before it was unloaded"]),
    ("handler_raises", &["0x8, a null pointer", "null_write"]),
    ("handler_raises_blocked", &["0x8, a null pointer", "null_write"]),
    ("handler_runs_once", &["0x8, a null pointer", "null_write"]),
    ("handler_aborts", &["died of SIGABRT", "0x8, a null pointer", "the fault was a SIGSEGV"]),
];

#[test]
fn a_process_without_cuda_explains_each_fault() {
    for (scenario, phrases) in FAULTS {
        crash_report(&[scenario], phrases);
    }
}

#[test]
fn no_event_is_lost_to_a_fault() {
    for (scenario, phrases) in FAULTS {
        let (finished, report) = crash_report(&[scenario, "3000"], phrases);
        assert_eq!(calls_by_process(&finished.trace_path()), [3000], "{scenario}");
        assert!(report.only("crash").says("last calls of thread"));
    }
}

#[test]
fn the_faulting_line_is_blamed() {
    for scenario in ["null_write", "handler_raises"] {
        let (_finished, report) = crash_report(&[scenario], &[]);
        assert_eq!(report.only("crash").frames().next().unwrap()["function"], "write_to");
        assert!(report.only("crash").blames("// the fault"));
    }
}

#[test]
fn a_report_that_blocks_is_cut_short() {
    crash_report(&["loader_locked"], &["SIGSEGV", "a null pointer"]);
}

#[test]
fn another_thread_cannot_exit_ahead_of_a_crash() {
    crash_report(&["exit_overtakes"], &["SIGSEGV"]);
}

#[test]
fn a_handled_fault_is_no_crash() {
    for scenario in ["handlers_recover", "handler_exits"] {
        assert_eq!(files_in(run(&[scenario]).folder()), [""; 0]);
        assert_eq!(run(&[scenario, "10"]).analyze().alarms(), [""; 0]);
    }
}

#[test]
fn a_handler_on_a_small_stack_still_gets_to_abort() {
    assert_eq!(run(&["handler_aborts_on_small_stack"]).status.signal(), Some(libc::SIGABRT));
}

#[test]
fn a_signal_from_another_process_names_its_sender() {
    let running = dying("waits", 0).spawn();
    running.wait_for_output("ready");
    running.signal(libc::SIGABRT);
    let finished = running.finish();
    assert_eq!(finished.status.signal(), Some(libc::SIGABRT));
    assert!(finished.analyze().only("crash").says(&format!("pid {} sent the signal", std::process::id())));
}

#[test]
fn the_process_dies_with_the_original_fault() {
    let (finished, _) = crash_report(&["watched_by_a_debugger"], &[]);
    assert_eq!(finished.stdout, "signal 11, code 1, address 0x8\n");
}

#[test]
fn a_crash_in_a_capture_shows_the_call_and_the_capture() {
    let phrases = [
        "the faulting thread had been inside cuLaunchKernel",
        "a capture had been open",
        "made at run time",
        "CUDA 13.0",
        "CUPTI",
    ];
    let (_finished, report) = crash_report(&["in_launch_during_capture", "1"], &phrases);
    assert!(report.only("crash").blames("// the capture"));
}

#[test]
fn an_address_from_the_driver_is_traced_to_its_line() {
    crash_report(&["device_pointer", "1"], &["in GPU memory", "allocated here"]);
    let (_finished, report) = crash_report(&["freed_pinned_memory", "1"], &["1 MiB pinned buffer that had been freed"]);
    assert!(report.only("crash").blames("// the free"));
}
