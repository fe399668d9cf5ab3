//! Writes a trace's timeline, and reads it with Perfetto's own trace processor.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Finished, build, graphwatch};

pub struct Timeline(pub Finished);

impl Timeline {
    /// `graphwatch analyze` with more `options`.
    pub fn of(trace: &Path, options: &[&str]) -> Self {
        let analyze = graphwatch().arg("analyze").arg(trace).args(["--fail-on", "never"]);
        Self(analyze.args(["--perfetto", "out.pftrace"]).args(options).succeed())
    }

    pub fn path(&self) -> PathBuf {
        self.0.folder().join("out.pftrace")
    }

    /// The rows of each query. Fails the test on any import error.
    pub fn query<const N: usize>(&self, queries: [&str; N]) -> [Value; N] {
        let python = std::env::var_os("TEST_PERFETTO_PYTHON").unwrap_or("python3".into());
        let mut query = Command::new(python);
        let output = query.arg(build::source("perfetto/query.py")).arg(self.path()).args(queries).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let tables = serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap);
        tables.collect::<Vec<Value>>().try_into().unwrap()
    }
}
