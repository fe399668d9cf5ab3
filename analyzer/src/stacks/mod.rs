//! A recorded stack as the user sees it: symbolized, with source text, and with its plumbing marked.

mod native;
mod plumbing;
mod source;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use native::Symbolizer;
pub use source::PathMapping;
use source::{Proof, Sources};

use crate::model::{Frame, NativeAddress};
use crate::symbols::{Place, demangle, hex};

/// One frame of a stack, Python or native.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ShownFrame {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The line's text, if the file was found unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub source_changed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// It is a framework's or a runtime's, and the text report skips it.
    pub plumbing: bool,
    /// "train.py:12" or "libfoo.so+0x1a2b".
    #[serde(skip)]
    pub short_place: String,
    /// Where its file is on this machine.
    #[serde(skip)]
    pub(crate) local_file: Option<PathBuf>,
    #[serde(skip)]
    proof: Option<Proof>,
}

impl ShownFrame {
    /// What the frames of one line share. `None` without symbols, since the frame may then be the CUDA runtime's.
    pub fn line_key(&self) -> Option<&str> {
        (self.line.is_some() || self.function.is_some()).then_some(&self.short_place)
    }
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct ShownStack {
    /// Innermost first.
    pub frames: Vec<ShownFrame>,
}

impl ShownStack {
    /// The frames that are not plumbing; all of them if that leaves none.
    pub fn telling(&self) -> Vec<&ShownFrame> {
        let all_plumbing = self.frames.iter().all(|frame| frame.plumbing);
        self.frames.iter().filter(|frame| all_plumbing || !frame.plumbing).collect()
    }

    /// The frame that a report points at.
    pub(crate) fn location(&self) -> Option<&ShownFrame> {
        self.frames.iter().find(|frame| !frame.plumbing).or(self.frames.first())
    }
}

/// Remembers the source files and libraries that it has read.
pub struct StackReader {
    sources: Sources,
    symbolizer: Symbolizer,
}

impl StackReader {
    pub(crate) fn mappings_have_failed(&self) -> bool {
        self.sources.mappings_have_failed()
    }

    pub fn new(mappings: &[PathMapping]) -> Self {
        Self { sources: Sources::new(mappings.to_vec()), symbolizer: Symbolizer::default() }
    }

    /// A reader holds only caches, so it stays usable after another thread's panic.
    pub(crate) fn lock(shared: &Mutex<Self>) -> MutexGuard<'_, Self> {
        shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Optional, but saves opening a library again for each stack.
    pub fn prepare<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) {
        self.symbolizer.look_up(frames.into_iter().flat_map(|frame| &frame.native), &self.sources);
    }

    /// Short places are relative to `working_directory`, the traced process's.
    pub fn read(&mut self, stack: &[Frame], working_directory: &str) -> ShownStack {
        self.prepare(stack);
        let mut frames = Vec::new();
        for frame in stack {
            match &frame.native {
                Some(address) => frames.extend(self.native_frames(frame, address)),
                None => frames.push(python_frame(frame)),
            }
        }
        plumbing::mark(&mut frames);
        for frame in &mut frames {
            frame.short_place = short_place(frame, working_directory);
            if let (Some(file), Some(line), Some(proof), false) = (&frame.file, frame.line, frame.proof, frame.plumbing)
            {
                frame.source = self.sources.line(file, line, proof);
                frame.source_changed = self.sources.has_changed(file, proof);
                frame.local_file = self.sources.find(file, proof);
            }
        }
        ShownStack { frames }
    }

    /// More than one where functions were inlined.
    fn native_frames(&self, frame: &Frame, address: &NativeAddress) -> Vec<ShownFrame> {
        let mut symbolized = self.symbolizer.get(address);
        if symbolized.places.is_empty() {
            symbolized.places.push(Place { function: non_empty(&demangle(&frame.function)), ..Place::default() });
        }
        let shown = |place: Place| ShownFrame {
            file: place.file,
            line: place.line,
            function: place.function,
            library: Some(address.library.clone()),
            offset: Some(format!("{:#x}", address.offset)),
            build_id: non_empty(&hex(&address.build_id)),
            proof: symbolized.built_at.map(Proof::BuiltAt),
            ..ShownFrame::default()
        };
        symbolized.places.into_iter().map(shown).collect()
    }
}

fn python_frame(frame: &Frame) -> ShownFrame {
    ShownFrame {
        file: non_empty(&frame.file),
        line: (frame.line > 0).then_some(frame.line),
        function: non_empty(&frame.function),
        proof: frame.fingerprint.map(Proof::Fingerprint),
        ..ShownFrame::default()
    }
}

fn short_place(frame: &ShownFrame, working_directory: &str) -> String {
    let Some(file) = frame.file.as_deref().map(Path::new) else {
        let library = frame.library.as_deref().and_then(|path| path.rsplit('/').next()).and_then(non_empty);
        let parts: Vec<_> = library.into_iter().chain(frame.offset.clone()).collect();
        return non_empty(&parts.join("+")).unwrap_or_else(|| "an unknown file".to_owned());
    };
    let relative = file.strip_prefix(working_directory).ok().filter(|_| working_directory != "/");
    let file = relative.unwrap_or(file).display();
    frame.line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"))
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
