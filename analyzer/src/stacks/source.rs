//! Finds the files that a trace names, and quotes them when they are what ran.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use graphwatch_protos::trace::source_fingerprint;
use rustc_hash::FxHashMap;

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_TAIL_COMPONENTS: usize = 16;

/// Says that what lay under `recorded` now lies under `local`.
#[derive(Clone, Debug)]
pub struct PathMapping {
    recorded: PathBuf,
    local: PathBuf,
}

impl FromStr for PathMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (recorded, local) = text.split_once('=').ok_or("expected RECORDED=LOCAL, as in /cluster/project=.")?;
        Ok(Self { recorded: recorded.into(), local: local.into() })
    }
}

/// How to tell that a source file is the one that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Proof {
    Fingerprint(u32),
    /// Debug info holds no fingerprint, but a file that is no newer than the binary is what was compiled.
    BuiltAt(SystemTime),
}

pub struct Sources {
    mappings: Vec<PathMapping>,
    lines: FxHashMap<(String, Proof), Option<SourceFile>>,
    has_mapped: AtomicBool,
    has_missed: AtomicBool,
}

struct SourceFile {
    path: PathBuf,
    lines: Vec<String>,
}

impl Sources {
    pub fn new(mappings: Vec<PathMapping>) -> Self {
        Self { mappings, lines: FxHashMap::default(), has_mapped: false.into(), has_missed: false.into() }
    }

    /// Where a recorded file may be now: under each mapping, or at its own path.
    pub fn candidates(&self, recorded: &str) -> Vec<PathBuf> {
        let recorded = Path::new(recorded);
        let mapped = |mapping: &PathMapping| Some(mapping.local.join(recorded.strip_prefix(&mapping.recorded).ok()?));
        let mut paths: Vec<_> = self.mappings.iter().filter_map(mapped).filter(|path| path.is_file()).collect();
        self.has_mapped.fetch_or(!paths.is_empty(), Relaxed);
        paths.extend(recorded.is_file().then(|| recorded.to_owned()));
        self.has_missed.fetch_or(paths.is_empty(), Relaxed);
        paths
    }

    /// Whether files were missing, and the mappings led to none.
    pub(crate) fn mappings_have_failed(&self) -> bool {
        !self.mappings.is_empty() && self.has_missed.load(Relaxed) && !self.has_mapped.load(Relaxed)
    }

    /// Whether the file is where it should be, but is not what ran, so that its line numbers may mislead.
    pub fn has_changed(&mut self, file: &str, proof: Proof) -> bool {
        self.lines_of(file, proof).is_none() && !self.candidates(file).is_empty()
    }

    /// The text of a line, counted from 1, without its indentation.
    pub fn line(&mut self, file: &str, line: u32, proof: Proof) -> Option<String> {
        self.lines_of(file, proof)?.lines.get(line.checked_sub(1)? as usize).cloned()
    }

    /// Where the file is now: the copy that ran, or else a changed one.
    pub fn find(&mut self, file: &str, proof: Proof) -> Option<PathBuf> {
        let unchanged = self.lines_of(file, proof).map(|found| found.path.clone());
        unchanged.or_else(|| self.candidates(file).into_iter().next())
    }

    fn lines_of(&mut self, file: &str, proof: Proof) -> Option<&SourceFile> {
        let key = (file.to_owned(), proof);
        if !self.lines.contains_key(&key) {
            let mut paths = self.candidates(file);
            if matches!(proof, Proof::Fingerprint(_)) {
                paths.extend(tails(Path::new(file)));
            }
            let read = |path: PathBuf| {
                read_if_unchanged(&path, proof).map(|text| SourceFile { path, lines: split_lines(&text) })
            };
            self.lines.insert(key.clone(), paths.into_iter().find_map(read));
        }
        self.lines[&key].as_ref()
    }
}

/// "b/c.py" and "c.py" for "/a/b/c.py": a checkout in the working directory needs no mapping, as the fingerprint rules
/// out a wrong guess.
fn tails(path: &Path) -> impl Iterator<Item = PathBuf> {
    let parts: Vec<_> = path.components().rev().take(MAX_TAIL_COMPONENTS).collect();
    (1..=parts.len()).map(move |length| parts[..length].iter().rev().collect())
}

fn read_if_unchanged(path: &Path, proof: Proof) -> Option<String> {
    // Pipes, devices and /proc have no length, and reading them could block or never end.
    let metadata = fs::metadata(path).ok().filter(|metadata| (1..=MAX_SOURCE_BYTES).contains(&metadata.len()))?;
    let contents = fs::read(path).ok()?;
    let text = decode(&contents);
    let unchanged = match proof {
        // The second form matches a UTF-8 file that has since been saved in another encoding.
        Proof::Fingerprint(recorded) => [&contents, text.as_bytes()].map(source_fingerprint).contains(&recorded),
        Proof::BuiltAt(time) => metadata.modified().is_ok_and(|modified| modified <= time),
    };
    unchanged.then_some(text)
}

/// By byte-order mark, else as UTF-8 if it is that, else by Python's `coding:` comment, else as Latin-1.
fn decode(contents: &[u8]) -> String {
    let encoding = match str::from_utf8(contents) {
        Ok(_) => UTF_8,
        Err(_) => declared_encoding(contents).filter(|declared| *declared != UTF_8).unwrap_or(WINDOWS_1252),
    };
    encoding.decode(contents).0.into_owned()
}

fn declared_encoding(contents: &[u8]) -> Option<&'static Encoding> {
    split_lines(&WINDOWS_1252.decode(contents).0).iter().take(2).find_map(|line| {
        let name =
            line.strip_prefix('#')?.split_once("coding")?.1.strip_prefix([':', '='])?.split_whitespace().next()?;
        [name.to_owned(), name.replace('_', "-")].iter().find_map(|label| Encoding::for_label(label.as_bytes()))
    })
}

fn split_lines(text: &str) -> Vec<String> {
    text.replace("\r\n", "\n").split(['\n', '\r']).map(|line| line.trim().replace('\t', " ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRIPT: &str = "import torch\n\n    name = 'café'\n";

    /// Line 3 of a file that was `recorded` on a cluster and is `local` here.
    fn third_line(recorded: &[u8], local: &[u8]) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("train.py"), local).unwrap();
        let mapping = PathMapping { recorded: "/cluster/job".into(), local: folder.path().into() };
        let (mut sources, proof) = (Sources::new(vec![mapping]), Proof::Fingerprint(source_fingerprint(recorded)));
        let line = sources.line("/cluster/job/train.py", 3, proof);
        assert_eq!(sources.has_changed("/cluster/job/train.py", proof), line.is_none());
        assert!(!sources.has_changed("/cluster/job/absent.py", proof));
        line
    }

    #[test]
    fn line_ends_and_encoding_may_change() {
        let utf16 = format!("\u{feff}{SCRIPT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved_again: [Vec<u8>; 6] = [
            SCRIPT.replace('\n', "\r\n").into(),
            SCRIPT.replace('\n', "\r").into(),
            SCRIPT.trim_end().into(),
            format!("\u{feff}{SCRIPT}").into(),
            WINDOWS_1252.encode(SCRIPT).0.into(),
            utf16,
        ];
        for local in saved_again {
            assert_eq!(third_line(SCRIPT.as_bytes(), &local).as_deref(), Some("name = 'café'"), "{local:?}");
        }
    }

    #[test]
    fn a_declared_encoding_is_honoured() {
        let script = encoding_rs::GBK.encode("# -*- coding: gbk -*-\n\nname = '训练'\n").0;
        assert_eq!(third_line(&script, &script).as_deref(), Some("name = '训练'"));
    }

    #[test]
    fn an_edited_file_is_not_quoted() {
        for edited in [format!("\n{SCRIPT}"), SCRIPT.replace("torch", "jax")] {
            assert_eq!(third_line(SCRIPT.as_bytes(), edited.as_bytes()), None);
        }
    }
}
