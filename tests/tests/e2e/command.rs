//! `graphwatch run`, `lib-path` and `doctor` around real processes.

use std::fs;
use std::path::Path;

use graphwatch_tests::{Finished, Run, build, graphwatch};

const ONE_CAPTURE: &str = "1 process, 1 capture, 3 replays";

/// `graphwatch run OPTIONS -- sh -c SCRIPT`, where `$0` is programs/reporting.c.
fn run_script(command: Run, options: &[&str], script: &str) -> Run {
    build::library();
    command.arg("run").args(options).args(["--", "sh", "-c", script]).arg(build::program("reporting"))
}

fn run(options: &[&str], script: &str) -> Finished {
    run_script(graphwatch(), options, script).finish()
}

fn on_terminal() -> Run {
    Run::bare("python3").arg(build::source("programs/on_terminal.py")).env("TERM", "xterm").env("NO_COLOR", "")
}

#[track_caller]
fn assert_ended(finished: &Finished, code: i32, complaint: &str) {
    assert_eq!(finished.status.code(), Some(code), "{}", finished.stderr);
    assert!(finished.stderr.contains(complaint), "{}", finished.stderr);
}

#[test]
fn the_report_goes_to_stderr_and_stdout_stays_the_programs() {
    let finished = run(&[], "echo hello; cd /; $0 correct");
    assert_ended(&finished, 0, ONE_CAPTURE);
    assert_eq!(finished.stdout, "hello\n");
    assert!(finished.trace_path().exists());
}

#[test]
fn the_programs_failure_comes_before_the_verdict() {
    assert_ended(&run(&[], "$0 broken"), 1, "error[capture-unsafe-call]");
    assert_ended(&run(&["--fail-on", "NEVER"], "$0 broken"), 0, "error[capture-unsafe-call]");
    assert_ended(&run(&[], "$0 broken; exit 7"), 7, "error[capture-unsafe-call]");
    assert_ended(&run(&[], "$0 correct; kill -KILL $$"), 128 + libc::SIGKILL, ONE_CAPTURE);
    assert_ended(&run(&[], "exit 7"), 7, "saw no CUDA process");
    build::library();
    assert_ended(&graphwatch().args(["run", "./absent"]).finish(), 127, "cannot run ./absent");
}

#[test]
fn an_earlier_trace_is_never_taken_for_this_runs() {
    let earlier = run(&[], "$0 broken");
    let path = earlier.trace_path();
    let output = ["-o", path.to_str().unwrap()];
    assert_ended(&run(&output, "true"), 2, "saw no CUDA process and no crash");
    assert_ended(&run(&output, "$0 correct"), 0, ONE_CAPTURE);
}

#[test]
fn the_same_bug_on_every_rank_is_one_finding() {
    let finished = run(&["-o", "rank%r.pb"], "for rank in 0 1 2 5; do RANK=$rank $0 broken; done");
    assert_ended(&finished, 1, "in ranks 0-2, 5");
    assert_eq!(finished.stderr.matches("error[").count(), 1, "{}", finished.stderr);
}

#[test]
fn an_unwritable_output_stops_the_run_before_it_starts() {
    let finished = run(&["-o", "absent/trace.pb"], "echo started");
    assert_ended(&finished, 2, "cannot write the trace to absent/trace.pb");
    assert_eq!(finished.stdout, "");
}

#[test]
fn another_preload_is_kept_and_settings_are_checked() {
    let command = graphwatch().env("LD_PRELOAD", "libm.so.6").env("graphwatch_gpu", "OFF").env("GRAPHWATCH_OUTPT", "x");
    let finished = run_script(command, &[], "echo $GRAPHWATCH_GPU $LD_PRELOAD; $0 correct").finish();
    assert_eq!(finished.stdout, format!("off {}:libm.so.6\n", build::library().display()));
    assert_ended(&finished, 0, "no setting `GRAPHWATCH_OUTPT`; the nearest is `GRAPHWATCH_OUTPUT`");
}

#[test]
fn a_signal_to_the_command_reaches_the_program_and_the_report_follows() {
    let script = "$0 correct; trap 'kill $!; exit 9' TERM; sleep 100 & echo waiting; wait";
    let running = run_script(graphwatch(), &[], script).spawn();
    running.wait_for_output("waiting");
    running.signal(libc::SIGTERM);
    assert_ended(&running.finish(), 9, ONE_CAPTURE);
}

#[test]
fn a_death_by_a_real_time_signal_has_its_exit_code_and_a_report() {
    assert_ended(&run_script(graphwatch(), &[], "$0 correct; kill -40 $$").finish(), 128 + 40, ONE_CAPTURE);
}

#[test]
fn the_program_starts_with_the_signal_state_that_it_would_have_had() {
    // The last 8 hex digits are the signals that programs can use; glibc keeps 32 and 33 for itself.
    let show = ["sed", "-nE", r"s/^Sig(Blk|Ign).*(.{7})$/\1 \2/p", "/proc/self/status"];
    build::library();
    let bare = Run::bare("nohup").args(show).succeed();
    let watched = Run::bare("nohup").arg(build::command()).args(["run", "--"]).args(show).finish();
    assert!(bare.stdout.contains("Ign"));
    assert_eq!(watched.stdout, bare.stdout);
}

#[test]
fn ctrl_c_ends_the_program_but_not_the_report() {
    let finished = run_script(on_terminal().arg(build::command()), &[], "$0 correct; echo ready; exec cat").finish();
    assert_eq!(finished.status.code(), Some(128 + libc::SIGINT), "{}", finished.stdout);
    assert!(finished.stdout.contains(ONE_CAPTURE), "{}", finished.stdout);
}

#[test]
fn colour_needs_a_terminal_and_no_objection() {
    let has_colour = |command: Run| {
        let finished = run_script(command, &[], "$0 correct").succeed();
        (finished.stdout + &finished.stderr).contains("\x1b[1m")
    };
    assert!(has_colour(on_terminal().arg(build::command())));
    assert!(!has_colour(on_terminal().env("NO_COLOR", "1").arg(build::command())));
    assert!(!has_colour(graphwatch()));
}

#[test]
fn a_space_in_the_install_path_does_no_harm() {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = home.path().join("my tools");
    fs::create_dir(&folder).unwrap();
    // By another process: a file that this one writes could be held open by a concurrent fork, and then not run.
    Run::bare("cp").args([build::command(), build::library(), &folder]).succeed();
    let installed = || Run::bare(folder.join("graphwatch")).env("XDG_CACHE_HOME", home.path());
    assert_ended(&run_script(installed(), &[], "$0 correct").finish(), 0, ONE_CAPTURE);
    let printed = installed().arg("lib-path").succeed().stdout;
    assert!(!printed.contains(' ') && Path::new(printed.trim()).is_file(), "{printed}");
}

#[test]
fn doctor_names_the_driver_and_what_is_wrong() {
    build::library();
    let healthy = graphwatch().arg("doctor").succeed().stdout;
    for line in ["ok       library", "ok       driver         CUDA 13.0", "ok       gpu 0", "python"] {
        assert!(healthy.contains(line), "{healthy}");
    }
    let mistyped = graphwatch().arg("doctor").env("GRAPHWATCH_GPU", "kernel").finish();
    assert_eq!(mistyped.status.code(), Some(1));
    assert!(mistyped.stdout.contains("the nearest is `kernels`"), "{}", mistyped.stdout);
}
