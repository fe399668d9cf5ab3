//! `GRAPHWATCH_PINPOINT`, on the scenarios of programs/pinpoint/faults.c.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use graphwatch_tests::{Finished, Report, Run, build, graphwatch};

fn with_arguments(run: Run, scenario: &str) -> Run {
    let folder = run.folder().to_owned();
    run.arg(scenario).arg(build::source("programs/pinpoint/gather.core")).env("TMPDIR", folder)
}

fn pinpoint(scenario: &str) -> Run {
    with_arguments(Run::program("pinpoint/faults"), scenario).env("GRAPHWATCH_PINPOINT", "on")
}

fn files_left(finished: &Finished) -> Vec<String> {
    let names = finished.folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.starts_with("trace.")).collect()
}

#[track_caller]
fn expect(report: &Report, rule: &str, markers: &[&str], phrases: &[&str]) {
    let finding = report.only(rule);
    let missing: Vec<_> = markers.iter().filter(|it| !finding.blames(it)).collect();
    let unsaid: Vec<_> = phrases.iter().filter(|it| !finding.says(it)).collect();
    assert!(missing.is_empty() && unsaid.is_empty(), "no {missing:?} {unsaid:?} in {:#}", finding.0);
}

/// Sends the signal once the program has been stuck for over a second.
fn interrupted(run: Run, signal: i32) -> Finished {
    let running = run.spawn();
    running.wait_for_output("stuck");
    std::thread::sleep(Duration::from_millis(1200));
    running.signal(signal);
    running.finish()
}

#[test]
fn a_fault_is_laid_to_its_node_with_its_address_and_its_stale_input() {
    let finished = pinpoint("node_faults").succeed();
    let report = finished.analyze().expect_alarm("gpu-fault", &["<- third", "<- refresh", "<- replay", "<- surfaces"]);
    let phrases = ["node 3 of graph 1 (gather) faulted with an illegal address", "gather.cu", "in replay 5"];
    expect(&report, "gpu-fault", &[], &phrases);
    expect(&report, "gpu-fault", &[], &["1020 MiB past the end of the 4 MiB buffer", "NOT refreshed"]);
    assert!(!report.only("gpu-fault").blames("<- second") && !report.only("gpu-fault").blames("<- fourth"));
    assert_eq!(files_left(&finished), [""; 0]);
}

#[test]
fn a_node_is_told_from_others_with_its_arguments_by_the_measured_grid_ids() {
    let report = pinpoint("equal_node_faults").succeed().analyze();
    expect(&report, "gpu-fault", &["<- third alike"], &["\"node 3 of graph 1 (gather) faulted"]);
}

#[test]
fn grid_ids_that_were_only_counted_rule_out_no_node() {
    let report = pinpoint("equal_node_faults").env("NO_JIT", "1").succeed().analyze();
    expect(&report, "gpu-fault", &[], &["probably node 4 of graph 1", "node 3 of graph 1", "can be off"]);
}

#[test]
fn an_eager_launch_is_found_as_well() {
    expect(&pinpoint("launch_faults").succeed().analyze(), "gpu-fault", &["<- third"], &["\"gather faulted"]);
}

#[test]
fn an_address_in_freed_memory_leads_to_the_free() {
    let report = pinpoint("table_was_freed").succeed().analyze();
    expect(&report, "gpu-fault", &["<- third", "<- free"], &["which was freed"]);
}

#[test]
fn the_fault_of_a_warp_that_has_exited_is_laid_to_the_launch_before() {
    expect(&pinpoint("warp_has_exited").succeed().analyze(), "gpu-fault", &["<- second"], &["probably node 2 of"]);
}

/// The program itself checks the errors.
#[test]
fn the_program_gets_the_error_that_it_would_without_a_dump() {
    expect(&pinpoint("node_asserts").succeed().analyze(), "gpu-fault", &["<- third"], &["device-side assertion"]);
    expect(&pinpoint("error_comes_late").succeed().analyze(), "gpu-fault", &["<- third", "<- late"], &[]);
}

#[test]
fn a_dump_that_tells_nothing_says_why() {
    for (scenario, why) in [("dump_is_cut", "is cut short"), ("dump_is_foreign", "is of another process")] {
        expect(&pinpoint(scenario).succeed().analyze(), "gpu-fault", &["<- replay"], &[why]);
    }
}

#[test]
fn a_dump_that_the_driver_has_begun_is_waited_for() {
    let library = build::compile("libcudadebugger.so.1", &[], &["-shared", "-x", "c", "/dev/null"]);
    let begun = |scenario| pinpoint(scenario).env("DUMP_LIBRARY", &library).succeed().analyze();
    expect(&begun("driver_tidies_slowly"), "gpu-fault", &["<- third"], &[]);
    expect(&begun("dump_comes_late"), "gpu-fault", &["<- third"], &["device-side assertion"]);
    expect(&begun("dump_never_comes"), "gpu-fault", &["<- replay"], &["was not written", "for a failed assertion"]);
    expect(&pinpoint("dump_never_comes").succeed().analyze(), "gpu-fault", &["<- replay"], &["a copy or a memset"]);
}

#[test]
fn a_hang_is_reported_though_the_job_is_killed_before_the_dump() {
    let report = pinpoint("killed_before_the_dump").env("GRAPHWATCH_HANG_AFTER", "0.3").finish().analyze();
    expect(&report, "gpu-hang", &["<- replay", "<- waits"], &["had not been written", "SIGKILL"]);
}

#[test]
fn a_users_own_dump_is_made_their_way_and_is_read_and_kept() {
    let by_variables = || pinpoint("node_faults").env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1");
    let runs = [
        (by_variables().env("CUDA_COREDUMP_FILE", "own.core"), "own.core"),
        (by_variables(), ".nvcudmp"),
        (pinpoint("program_wants_dumps"), "own.core"),
    ];
    for (run, name) in runs {
        let finished = run.finish();
        assert_eq!(finished.status.signal(), Some(libc::SIGABRT));
        assert!(matches!(&files_left(&finished)[..], [dump] if dump.ends_with(name)), "{:?}", files_left(&finished));
        expect(&finished.analyze(), "gpu-fault", &["<- third"], &[name]);
    }
}

#[test]
fn an_abort_after_a_fault_points_back_to_the_fault() {
    let report = pinpoint("aborts_on_the_error").finish().analyze();
    expect(&report, "crash", &["<- surfaces"], &["after a GPU error", "fix the GPU error first"]);
}

#[test]
fn a_user_who_has_turned_dumps_off_is_told() {
    let finished = pinpoint("node_faults").env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "0").succeed();
    assert!(finished.stderr.contains("cannot pinpoint faults") && files_left(&finished).is_empty());
    expect(&finished.analyze(), "gpu-fault", &["<- replay"], &["cannot be turned on"]);
}

#[test]
fn work_that_is_stuck_is_named_and_its_errors_are_no_fault() {
    let report = pinpoint("node_hangs").env("GRAPHWATCH_HANG_AFTER", "0.3").succeed().analyze();
    let report = report.expect_alarm("gpu-hang", &["<- third", "<- refresh", "<- replay"]);
    expect(&report, "gpu-hang", &[], &["node 3 of graph 1 (gather) was still running"]);
}

#[test]
fn a_job_that_is_merely_slow_keeps_its_context() {
    let long_queue = pinpoint("long_queue").env("GRAPHWATCH_HANG_AFTER", "1.5");
    for run in [long_queue, pinpoint("saves_its_state"), pinpoint("waits_in_launches")] {
        assert!(run.succeed().analyze().findings().is_empty());
    }
}

#[test]
fn a_hang_is_still_found_after_another_context_has_ended() {
    let report = pinpoint("other_context_ends").env("GRAPHWATCH_HANG_AFTER", "0.3").succeed().analyze();
    expect(&report, "gpu-hang", &["<- third"], &[]);
}

#[test]
fn another_ranks_dump_leaves_a_sound_rank_alone() {
    let finished = pinpoint("other_rank_faults").env("CUDA_COREDUMP_FILE", "shared.core").succeed();
    assert!(finished.analyze().findings().is_empty());
}

#[test]
fn a_job_that_is_ended_while_it_hangs_names_the_node_and_dies_as_it_would_have() {
    for (signal, name) in [(libc::SIGTERM, "SIGTERM"), (libc::SIGINT, "SIGINT"), (libc::SIGABRT, "SIGABRT")] {
        let finished = interrupted(pinpoint("node_hangs"), signal);
        assert_eq!((finished.status.signal(), files_left(&finished).len()), (Some(signal), 0));
        expect(&finished.analyze(), "gpu-hang", &["<- third", "<- waits"], &[name, "warning"]);
    }
}

#[test]
fn a_handled_signal_that_a_hang_holds_up_names_the_node() {
    let finished = interrupted(pinpoint("node_hangs_with_handlers"), libc::SIGTERM);
    expect(&finished.analyze(), "gpu-hang", &["<- third"], &["SIGTERM"]);
}

fn under_run(options: &[&str], scenario: &str) -> Run {
    build::library();
    with_arguments(graphwatch().arg("run").args(options).arg("--").arg(build::program("pinpoint/faults")), scenario)
}

#[test]
fn run_has_options_for_faults_and_hangs() {
    for (options, scenario, said) in [
        ("--pinpoint", "node_faults", "error[gpu-fault]: node 3 of graph 1"),
        ("--hang-after=0.3", "node_hangs", "error[gpu-hang]: node 3 of graph 1"),
        ("--hang-after=0", "node_hangs", "not a number of seconds above 0"),
        ("--hang-after=5m", "node_hangs", "not a number of seconds above 0"),
    ] {
        let finished = under_run(&[options], scenario).finish();
        assert!(!finished.status.success() && finished.stderr.contains(said), "{options}: {}", finished.stderr);
    }
}

#[test]
fn ctrl_c_under_run_names_the_node_though_the_program_handles_it() {
    let finished = interrupted(under_run(&["--pinpoint"], "node_hangs_with_handlers"), libc::SIGINT);
    let said = ["warning[gpu-hang]: node 3 of graph 1", "SIGINT"];
    assert!(said.iter().all(|text| finished.stderr.contains(text)), "{}", finished.stderr);
}
