//! The recorder's environment variables. The library must stay silent, so typing mistakes are caught here.

use std::ffi::OsString;

use super::suggest;

pub const OUTPUT: &str = "GRAPHWATCH_OUTPUT";
pub const GPU: &str = "GRAPHWATCH_GPU";
pub const RUN: &str = "GRAPHWATCH_RUN";
pub const GPU_MODES: [&str; 3] = ["off", "graphs", "kernels"];

const PREFIX: &str = "GRAPHWATCH_";
/// Each name with the values that it takes; none listed means any.
const SETTINGS: &[(&str, &[&str])] =
    &[(OUTPUT, &[]), (GPU, &GPU_MODES), ("GRAPHWATCH_CUPTI", &[]), ("GRAPHWATCH_ADAPTERS", &["on", "off"]), (RUN, &[])];

#[derive(Default)]
pub struct Settings {
    /// Spelled as the library expects them.
    pub valid: Vec<(&'static str, OsString)>,
    pub mistakes: Vec<String>,
}

impl Settings {
    pub fn from_environment() -> Self {
        let mut settings = Self::default();
        for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy();
            if name.to_uppercase().starts_with(PREFIX) {
                match checked(&name, value) {
                    Ok((name, value)) => settings.set(name, value),
                    Err(mistake) => settings.mistakes.push(mistake),
                }
            }
        }
        settings
    }

    pub fn get(&self, name: &str) -> Option<&OsString> {
        self.valid.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.valid.retain(|(known, _)| *known != name);
        self.valid.push((name, value.into()));
    }
}

fn checked(name: &str, value: OsString) -> Result<(&'static str, OsString), String> {
    let name = suggest::resolve("setting", name, SETTINGS.iter().map(|(name, _)| *name))?;
    let choices = SETTINGS.iter().filter(|(known, _)| *known == name).flat_map(|(_, choices)| choices.iter().copied());
    if choices.clone().next().is_none() {
        return Ok((name, value));
    }
    Ok((name, suggest::resolve(&format!("{name} value"), &value.to_string_lossy(), choices)?.into()))
}
