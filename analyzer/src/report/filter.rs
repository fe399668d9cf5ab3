//! Which findings the user wants to hear of.

use std::path::{Component, Path, PathBuf};

use super::ShownFinding;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty means all.
    pub only: Vec<&'static str>,
    pub ignore: Vec<Ignore>,
}

/// A rule's findings: all of them, or those with a frame in a file or folder, or on one line of a file.
#[derive(Clone, Debug)]
pub struct Ignore {
    pub rule: &'static str,
    pub path: Option<PathBuf>,
    pub line: Option<u32>,
}

impl Filter {
    pub(super) fn keeps(&self, finding: &ShownFinding) -> bool {
        (self.only.is_empty() || self.only.contains(&finding.rule))
            && !self.ignore.iter().any(|ignore| ignore.covers(finding))
    }

    /// A sentence for each place that matches no finding, though its rule has some. It is probably mistyped.
    pub(super) fn unmatched(&self, kept: &[ShownFinding], ignored: &[ShownFinding]) -> Vec<String> {
        let describe = |ignore: &Ignore| {
            let (rule, path) = (ignore.rule, ignore.path.as_ref()?.display());
            let line = ignore.line.map_or_else(String::new, |line| format!(":{line}"));
            (kept.iter().any(|it| it.rule == rule) && !ignored.iter().any(|it| ignore.covers(it)))
                .then(|| format!("--ignore left nothing out: no {rule} finding has a frame at {path}{line}"))
        };
        self.ignore.iter().filter_map(describe).collect()
    }
}

impl Ignore {
    fn covers(&self, finding: &ShownFinding) -> bool {
        let mut frames = finding.sites.iter().flat_map(|site| &site.stack.frames);
        self.rule == finding.rule
            && self.path.as_ref().is_none_or(|path| {
                frames.any(|frame| {
                    let file = frame.file.as_ref().or(frame.library.as_ref());
                    file.is_some_and(|file| is_part_of(path, file.as_ref()))
                        && self.line.is_none_or(|line| frame.line == Some(line))
                })
            })
    }
}

/// By whole components, so that the same option works wherever the project is checked out.
fn is_part_of(part: &Path, file: &Path) -> bool {
    let part: PathBuf = part.components().filter(|component| *component != Component::CurDir).collect();
    file.ancestors().any(|ancestor| ancestor.ends_with(&part))
}
