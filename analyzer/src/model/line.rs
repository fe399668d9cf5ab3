//! Which of the user's lines a stack stands for, decided from the trace alone.

use std::hash::BuildHasher;

use graphwatch_protos::trace::Frame;
use rustc_hash::FxBuildHasher;

use crate::knowledge::frames::{is_cuda_library, is_plumbing, mark_generated};

/// A place in the source, as ids: a Python file and line, or a native library and offset.
///
/// nvcc links the CUDA runtime into the program, and only symbols could tell its frames from the user's. So a native
/// place includes its callers. That can split one line, and the report joins it up again once it has the symbols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    file: u32,
    position: u64,
    /// A hash.
    callers: u32,
}

impl Line {
    /// `path_of` gives a frame's Python file, or its library.
    pub(super) fn of<'a>(frames: &[Frame], path_of: impl Fn(&Frame) -> &'a str) -> Option<Self> {
        let paths: Vec<_> = frames.iter().map(path_of).collect();
        let is_skipped =
            |(frame, path): (&Frame, &&str)| if frame.file == 0 { is_cuda_library(path) } else { is_plumbing(path) };
        let mut skipped: Vec<_> = frames.iter().zip(&paths).map(is_skipped).collect();
        mark_generated(&paths, &mut skipped);
        let at = skipped.iter().position(|skipped| !skipped)?;
        let Frame { file, line, library, offset, .. } = frames[at];
        if file != 0 {
            return Some(Self { file, position: line.into(), callers: 0 });
        }
        let callers: Vec<_> = frames[at + 1..].iter().map(|caller| (caller.library, caller.offset)).collect();
        Some(Self { file: library, position: offset, callers: FxBuildHasher.hash_one(callers) as u32 })
    }

    /// Equal for one line however it is reached, and so also for all native lines that share a wrapper.
    pub fn by_any_route(self) -> Self {
        Self { callers: 0, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATHS: [&str; 7] = [
        "",
        "/usr/lib/libcuda.so.1",
        "/job/solver",
        "/job/train.py",
        "/job/model.py",
        "<string>",
        "/venv/site-packages/torch/_dynamo/eval_frame.py",
    ];

    fn line_of(frames: impl Iterator<Item = Frame>) -> Line {
        Line::of(&frames.collect::<Vec<_>>(), |frame| PATHS[frame.file.max(frame.library) as usize]).unwrap()
    }

    #[test]
    fn calls_through_a_static_runtime_are_told_apart() {
        let native = |frames: [(u32, u64); 3]| {
            line_of(frames.into_iter().map(|(library, offset)| Frame { library, offset, ..Frame::default() }))
        };
        let (one, other) = (native([(1, 5), (2, 900), (2, 10)]), native([(1, 5), (2, 900), (2, 20)]));
        assert_ne!(one, other);
        assert_eq!(one.by_any_route(), other.by_any_route());
        assert_eq!(one, native([(1, 6), (2, 900), (2, 10)]));
    }

    #[test]
    fn compiled_code_stands_for_the_line_that_called_it() {
        let python = |frames: &[(u32, u32)]| {
            line_of(frames.iter().map(|&(file, line)| Frame { file, line, ..Frame::default() }))
        };
        assert_eq!(python(&[(5, 1), (6, 1), (4, 7), (6, 2), (3, 30)]), python(&[(3, 30)]));
        assert_eq!(python(&[(4, 7), (3, 30)]), python(&[(4, 7), (3, 31)]));
    }
}
