//! Marks the frames that the text report skips.

use super::stack::ShownFrame;
use crate::model::{is_cuda_library, is_plumbing};

const SYSTEM_LIBRARIES: [&str; 8] =
    ["libc.so", "libc-", "libpthread", "libstdc++", "libgcc_s", "ld-linux", "libffi", "libpython"];
/// Headers and crates that are compiled into the user's own binary.
const TOOLCHAIN_SOURCES: [&str; 8] = [
    "/usr/include/",
    "/include/c++/",
    "/include/crt/",
    "/cuda_runtime.h",
    "/tmpxft_",
    "/rustc/",
    "/lib/rustlib/",
    "/cudarc-",
];
/// nvcc wraps a `<<<>>>` launch in this, and that in a host function with the kernel's own name and line.
const LAUNCH_STUB: &str = "__device_stub_";

pub fn mark(frames: &mut [ShownFrame]) {
    let with_debug_info: Vec<_> =
        frames.iter().filter(|frame| frame.file.is_some()).filter_map(|frame| frame.library.clone()).collect();
    let mut calls_launch_stub = false;
    for frame in frames.iter_mut() {
        let is_launch_stub = frame.function.as_ref().is_some_and(|function| function.contains(LAUNCH_STUB));
        frame.plumbing = match (&frame.library, &frame.file) {
            (None, file) => file.as_deref().is_some_and(is_plumbing),
            (Some(library), _) if is_runtime(library) || is_launch_stub || calls_launch_stub => true,
            (Some(_), Some(file)) => TOOLCHAIN_SOURCES.iter().any(|part| file.contains(part)),
            // Linked in from elsewhere, as the CUDA runtime is by default.
            (Some(library), None) => with_debug_info.contains(library),
        };
        // clang's stub is the wrapper itself, and only nvcc's has the mangled kernel name after it.
        calls_launch_stub = frame.function.as_ref().is_some_and(|function| function.contains("__device_stub__Z"));
    }
    while let Some(innermost) = frames.iter().position(|frame| !frame.plumbing).filter(|at| is_generated(frames, *at)) {
        frames[innermost].plumbing = true;
    }
}

/// Generated Python that only the frames around it give away, and that has a line of the user's further out.
fn is_generated(frames: &[ShownFrame], at: usize) -> bool {
    let (inner, outer) = (&frames[..at], &frames[at + 1..]);
    let in_dynamo =
        |frame: &ShownFrame| frame.file.as_ref().is_some_and(|file| file.ends_with("_dynamo/eval_frame.py"));
    // torch.compile swaps a function's body for one call to its graph, and gives that call the line of the `def`.
    let is_rewritten = inner.last().is_some_and(in_dynamo) && outer.iter().any(in_dynamo);
    let is_made_by_plumbing =
        frames[at].file.as_deref() == Some("<string>") && outer.first().is_some_and(|caller| caller.plumbing);
    (is_rewritten || is_made_by_plumbing) && outer.iter().any(|frame| !frame.plumbing)
}

fn is_runtime(library: &str) -> bool {
    is_system_library(library) || is_cuda_library(library) || is_plumbing(library)
}

/// The C and C++ runtimes, and the Python interpreter.
pub fn is_system_library(library: &str) -> bool {
    let name = library.rsplit('/').next().unwrap_or(library);
    let is_version = |text: &str| text.chars().all(|character| character.is_ascii_digit() || character == '.');
    name.strip_prefix("python").is_some_and(is_version)
        || SYSTEM_LIBRARIES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiled_code_is_blamed_on_its_caller() {
        const DYNAMO: &str = "/venv/site-packages/torch/_dynamo/eval_frame.py";
        let blamed = |files: &[&str]| {
            let frame = |file: &&str| ShownFrame { file: Some(file.to_string()), ..ShownFrame::default() };
            let mut frames: Vec<_> = files.iter().map(frame).collect();
            mark(&mut frames);
            frames.into_iter().find(|frame| !frame.plumbing).and_then(|frame| frame.file).unwrap()
        };
        assert_eq!(blamed(&["<string>", DYNAMO, "model.py", DYNAMO, "train.py"]), "train.py");
        assert_eq!(blamed(&["model.py", DYNAMO, "train.py"]), "model.py");
        assert_eq!(blamed(&[DYNAMO, "<string>"]), "<string>");
    }

    #[test]
    fn a_kernel_launch_is_blamed_on_its_caller() {
        let stack = [
            ("/usr/lib/libcuda.so.1", "cuLaunchKernel", None),
            ("/job/solver", "cudaLaunchKernel", None),
            ("/job/solver", "__cudaLaunchKernel_helper", Some("/usr/local/cuda/include/crt/device_functions.h")),
            ("/job/solver", "__device_stub__Z5scalePf(float*)", Some("/job/solver.cudafe1.stub.c")),
            ("/job/solver", "scale(float*)", Some("/job/solver.cu")),
            ("/job/solver", "step()", Some("/job/solver.cu")),
            ("/job/libdriver.so", "drive", None),
            ("/usr/lib/libc.so.6", "__libc_start_main", None),
        ];
        let mut frames = stack.map(|(library, function, file)| ShownFrame {
            library: Some(library.into()),
            function: Some(function.into()),
            file: file.map(String::from),
            ..ShownFrame::default()
        });
        mark(&mut frames);
        let kept: Vec<_> =
            frames.into_iter().filter(|frame| !frame.plumbing).flat_map(|frame| frame.function).collect();
        assert_eq!(kept, ["step()", "drive"]);
    }
}
