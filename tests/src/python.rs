//! Runs the Python programs of the tests.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::{Run, build};

/// Runs `programs/SCRIPT`, which may import `simulated`.
pub fn run(interpreter: impl AsRef<OsStr>, script: &str) -> Run {
    let run = Run::new(interpreter).arg("-B").arg(build::source("programs").join(script));
    run.env("PYTHONPATH", build::source("programs/python"))
}

/// The `python3` on the path, less any wrapper script, whose helper processes would get the library too.
pub fn usual() -> PathBuf {
    evaluate("python3", "sys.executable").into()
}

/// The interpreters in `TEST_PYTHONS` whose version is `wanted`, such as "3.12" or "3.13t". Fails the test if none is.
pub fn listed(wanted: &str) -> Vec<PathBuf> {
    let list = std::env::var_os("TEST_PYTHONS").expect("TEST_PYTHONS is set");
    let is_wanted = |path: &PathBuf| evaluate(path, "sysconfig.get_python_version() + sys.abiflags") == wanted;
    let found: Vec<_> = std::env::split_paths(&list).filter(is_wanted).collect();
    assert!(!found.is_empty(), "TEST_PYTHONS has no Python {wanted}");
    found
}

/// The value of an expression that may use `sys` and `sysconfig`.
pub fn evaluate(interpreter: impl AsRef<OsStr>, expression: &str) -> String {
    let mut command = Command::new(interpreter);
    command.arg("-c").arg(format!("import sys, sysconfig; print({expression}, end='')"));
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
