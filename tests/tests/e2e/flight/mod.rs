//! The flight recorder: crashes, process trees, bounded loss, and staying out of the program's way.

mod children;
mod crashes;
mod harmless;
mod invisibility;
mod loss;
mod output_files;
mod python;
mod real_traces;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use graphwatch_tests::{Finished, Process, Run, Trace, build};

fn program(name: &str) -> PathBuf {
    build::program_with(&format!("flight/{name}"), &["-fno-stack-protector"])
}

fn shared_object(name: &str) -> PathBuf {
    build::program_with(&format!("flight/{name}"), &["-shared", "-fPIC"])
}

/// `dying` makes `calls` countable calls first, if any, and otherwise never touches the driver.
fn dying(scenario: &str, calls: usize) -> Run {
    Run::new(program("dying")).arg(scenario).args((calls > 0).then(|| calls.to_string()))
}

/// Runs a command bare and under the library, checks that nothing differs, and returns the second run.
fn same_as_bare(executable: &Path, prepare: impl Fn(Run) -> Run) -> Finished {
    let (bare, watched) = (prepare(Run::bare(executable)).finish(), prepare(Run::new(executable)).finish());
    let seen = |run: &Finished| (run.status.into_raw(), run.stdout.clone(), run.stderr.clone());
    assert_eq!(seen(&watched), seen(&bare));
    watched
}

fn counted_calls(process: &Process) -> usize {
    process.calls("cuMemsetD8_v2").len()
}

/// Of each process that made any, in ascending order.
fn calls_by_process(trace: &Path) -> Vec<usize> {
    let mut counts: Vec<_> =
        Trace::read(trace).processes.iter().map(counted_calls).filter(|&calls| calls > 0).collect();
    counts.sort_unstable();
    counts
}

fn files_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = entries.collect();
    names.sort();
    names
}
