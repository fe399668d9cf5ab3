//! Events reach the file in order or are counted as lost, and the program runs on whatever goes wrong.

use std::collections::HashSet;

use graphwatch_protos::trace::event::Kind;
use graphwatch_tests::{Process, Run, Trace, build, wait_until};

fn scenario(name: &str) -> Run {
    Run::new(build::program_with("recorder/delivery", &["-rdynamic"])).arg(name)
}

fn lost(process: &Process) -> usize {
    process.kinds().map(|kind| if let Kind::Lost(lost) = kind { lost.events as usize } else { 0 }).sum()
}

/// Some launches are lost, and the count covers them and little else: the calls and notes around them.
fn assert_loss_is_counted(process: &Process, launches: usize) {
    let missing = launches - process.calls("cuLaunchKernel").len();
    assert!(lost(process) > 0 && (missing..missing + 20).contains(&lost(process)), "{missing}, {}", lost(process));
}

#[test]
fn an_address_is_freed_before_another_thread_gets_it() {
    let process = scenario("reused_addresses").succeed().trace().only_process();
    let mut live = HashSet::new();
    for kind in process.kinds() {
        match kind {
            Kind::Alloc(alloc) => assert!(live.insert(alloc.address)),
            Kind::Free(free) => assert!(live.remove(&free.address)),
            _ => {}
        }
    }
    let frees = process.calls("cuMemFree_v2");
    assert_eq!((frees.len(), live.len(), lost(&process)), (8 * 2000, 0, 0));
    assert!(frees.iter().all(|free| process.thread_names[&free.thread] == "allocator"));
}

#[test]
fn a_stuck_release_does_not_hold_up_later_events() {
    let running = scenario("stuck_release").spawn();
    let written =
        || running.trace_path().exists().then(|| Trace::read(&running.trace_path()).processes.pop()).flatten();
    wait_until("the sync is written", || written().is_some_and(|process| process.apis().contains(&"cuCtxSynchronize")));
    let process = written().unwrap();
    assert!(process.apis().ends_with(&["cuMemFree_v2", "cuCtxSynchronize"]));
    assert!(process.calls("cuMemFree_v2")[0].unfinished);
}

#[test]
fn a_full_channel_drops_and_counts() {
    assert_loss_is_counted(&scenario("stalled_disk").succeed().trace().only_process(), 300_000);
}

#[test]
fn a_full_disk_warns_once_and_counts() {
    let finished = scenario("full_disk").succeed();
    assert_eq!(finished.stderr.lines().count(), 1, "{}", finished.stderr);
    assert_loss_is_counted(&finished.trace().only_process(), 1000);
}

#[test]
fn an_unwritable_path_warns_once() {
    let stderr = scenario("reused_addresses").env("GRAPHWATCH_OUTPUT", "/dev/null/trace.pb").succeed().stderr;
    assert!(stderr.lines().count() == 1 && stderr.contains("/dev/null/trace.pb"), "{stderr}");
}

#[test]
fn a_panic_stops_recording_and_nothing_else() {
    let finished = scenario("no_writer_thread").succeed();
    assert!(
        finished.stderr.lines().count() == 1 && finished.stderr.contains("recording stopped"),
        "{}",
        finished.stderr
    );
    let process = finished.trace().only_process();
    assert!(process.apis().is_empty() && lost(&process) > 0);
}

#[test]
fn closed_descriptors_and_a_new_directory_change_nothing() {
    let finished = scenario("closes_descriptors").succeed();
    assert_eq!(finished.trace().only_process().calls("cuLaunchKernel").len(), 10);
    assert_eq!(std::fs::read(finished.folder().join("mine")).unwrap(), b"");
}

#[test]
fn calls_from_exit_handlers_and_destructors_are_kept() {
    assert_eq!(scenario("frees_at_exit").succeed().trace().only_process().calls("cuMemFree_v2").len(), 2);
}
