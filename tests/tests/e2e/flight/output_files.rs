//! Which file a process writes to.

use std::path::Path;

use graphwatch_tests::{Run, wait_until};
use tempfile::TempDir;

use super::{calls_by_process, dying, files_in, program};

fn launch(scenario: &str, calls: usize, folder: &Path) -> Run {
    dying(scenario, calls).env("GRAPHWATCH_OUTPUT", folder.join("trace.pb"))
}

fn script(text: &str) -> Run {
    Run::new("sh").args(["-c", text]).arg(program("dying"))
}

fn calls_by_file(folder: &Path) -> Vec<Vec<usize>> {
    let mut calls: Vec<_> = files_in(folder).iter().map(|name| calls_by_process(&folder.join(name))).collect();
    calls.sort();
    calls
}

#[test]
fn a_script_gives_one_trace_where_it_started() {
    let finished = script(r#"mkdir a; cd a; "$0" quick 1; for n in 2 3 4; do "$0" quick $n & done; wait"#).succeed();
    assert_eq!(files_in(finished.folder()), ["a", "trace.pb"]);
    assert_eq!(calls_by_process(&finished.trace_path()), [1, 2, 3, 4]);
}

#[test]
fn ranks_that_start_together_agree_on_replacing_an_earlier_trace() {
    let folder = TempDir::new().unwrap();
    launch("quick", 99, folder.path()).finish();
    let ranks = script(r#"for n in 1 2 3 4 5 6; do "$0" quick $n & done; wait"#);
    ranks.env("GRAPHWATCH_OUTPUT", folder.path().join("trace.pb")).succeed();
    let names = files_in(folder.path());
    assert!(names.len() == 2 && names[0].starts_with("trace.old-"), "{names:?}");
    assert_eq!(calls_by_process(&folder.path().join(&names[0])), [99]);
    assert_eq!(calls_by_process(&folder.path().join("trace.pb")), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_live_run_keeps_its_name_and_the_newcomer_says_where_it_went() {
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("trace.pb");
    let _first = launch("waits", 5, folder.path()).spawn();
    wait_until("the first run has written", || trace.exists() && calls_by_process(&trace) == [5]);
    let second = launch("quick", 7, folder.path()).finish();
    let other = folder.path().join(files_in(folder.path()).into_iter().find(|name| name != "trace.pb").unwrap());
    assert_eq!((calls_by_process(&trace), calls_by_process(&other)), (vec![5], vec![7]));
    assert!(second.stderr.contains(other.to_str().unwrap()), "{}", second.stderr);
}

#[test]
fn independent_launches_into_one_folder_each_get_a_whole_file() {
    let folder = TempDir::new().unwrap();
    let launches: Vec<_> = (1..=12).map(|calls| launch("quick", calls, folder.path()).spawn()).collect();
    launches.into_iter().for_each(|launch| drop(launch.finish()));
    assert_eq!(calls_by_file(folder.path()), (1..=12).map(|calls| vec![calls]).collect::<Vec<_>>());
}

#[test]
fn a_file_that_is_no_trace_is_left_alone() {
    let finished = script(r#"echo precious > trace.pb; "$0" quick 1"#).finish();
    assert_eq!(std::fs::read_to_string(finished.trace_path()).unwrap(), "precious\n");
    assert_eq!(files_in(finished.folder()).len(), 2);
}

#[test]
fn placeholders_split_a_run() {
    let ranks = script(r#"RANK=0 SLURM_PROCID=9 "$0" quick 1; SLURM_PROCID=1 "$0" quick 2"#);
    let finished = ranks.env("GRAPHWATCH_OUTPUT", "rank%r-100%%.pb").finish();
    assert_eq!(files_in(finished.folder()), ["rank0-100%.pb", "rank1-100%.pb"]);
}

#[test]
fn a_process_away_from_the_launching_host_gets_its_own_file() {
    let finished = dying("quick", 1).env("GRAPHWATCH_RUN", "00000000000000ab@login-node").finish();
    let names = files_in(finished.folder());
    assert!(names.len() == 1 && names[0].starts_with("trace.000000ab-"), "{names:?}");
}
