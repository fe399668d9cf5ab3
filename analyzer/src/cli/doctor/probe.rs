//! Runs a small script in the user's interpreter, under the library, and collects what both have to say.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Capability, ProcessInfo};

use crate::cli::recording::Recording;
use crate::cli::settings::{self, Settings};
use crate::input::Traces;

const SCRIPT: &str = include_str!("probe.py");

#[derive(serde::Deserialize)]
pub struct Probe {
    pub python: String,
    /// Versions, by package name.
    pub frameworks: BTreeMap<String, String>,
    pub cupti: BTreeMap<String, String>,
    pub driver_problem: Option<String>,
    /// From the trace, so absent without a driver.
    #[serde(skip)]
    pub process: Option<ProcessInfo>,
    #[serde(skip)]
    pub capabilities: BTreeMap<String, Capability>,
}

impl Probe {
    pub fn run(python: &Path, mut settings: Settings) -> Result<Self> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        settings.set(settings::OUTPUT, scratch.path().join("trace.pb"));
        let recording = Recording::prepare(settings)?;
        // With `-c`, files in the user's folder would be imported in place of the standard library's.
        let script = scratch.path().join("probe.py");
        std::fs::write(&script, SCRIPT)?;
        let mut command = Command::new(python);
        command.arg(script).envs(recording.environment.clone()).stdin(Stdio::null());
        let output = command.output().with_context(|| format!("cannot run {}", python.display()))?;
        let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
        let Ok(mut probe) = serde_json::from_str::<Self>(&last_line(&output.stdout)) else {
            bail!("{} did not answer ({}) {}", python.display(), output.status, last_line(&output.stderr));
        };
        Traces::open(&recording.traces())?.read(|_, chunk| {
            probe.process = chunk.process.or(probe.process.take());
            for event in chunk.events {
                if let Some(Kind::Capability(capability)) = event.kind {
                    probe.capabilities.insert(capability.name.clone(), capability);
                }
            }
        })?;
        Ok(probe)
    }
}
