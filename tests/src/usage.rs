//! The time and memory that `graphwatch analyze` takes.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::build;

/// Runs the command from a small process of its own, since a child's peak memory starts at its parent's. It asks
/// about that child alone: the total for all children includes those of a wrapper script that started Python.
const METER: &str = "import os, sys, time
start = time.monotonic()
_, _, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print([used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss / 1024])";

pub struct Usage {
    pub report: Value,
    /// Of all threads.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mebibytes: f64,
}

impl Usage {
    pub fn of_analyzing(trace: &Path, options: &[&str]) -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", METER]).arg(build::command()).arg("analyze").arg(trace).arg("--format=json").args(options);
        let output = command.stderr(Stdio::inherit()).output().unwrap();
        let values = serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap);
        let Ok([report, used]) = <[Value; 2]>::try_from(values.collect::<Vec<_>>()) else {
            panic!("no report for {}", trace.display())
        };
        let [cpu_seconds, wall_seconds, peak_mebibytes] = [0, 1, 2].map(|position| used[position].as_f64().unwrap());
        Self { report, cpu_seconds, wall_seconds, peak_mebibytes }
    }
}
