//! Marks the frames that the text report skips.

use super::ShownFrame;
use crate::knowledge::frames::is_cuda_library;
use crate::knowledge::frames::is_plumbing;
use crate::knowledge::frames::mark_generated;
use crate::knowledge::toolchain;

pub fn mark(frames: &mut [ShownFrame]) {
    let with_debug_info: Vec<_> =
        frames.iter().filter(|frame| frame.file.is_some()).filter_map(|frame| frame.library.clone()).collect();
    let mut calls_launch_stub = false;
    for frame in frames.iter_mut() {
        let function = frame.function.as_deref().unwrap_or_default();
        let is_launch_stub = toolchain::is_launch_stub(function);
        frame.plumbing = match (&frame.library, &frame.file) {
            (None, file) => file.as_deref().is_some_and(is_plumbing),
            (Some(library), _) if is_runtime(library) || is_launch_stub || calls_launch_stub => true,
            (Some(_), None) if toolchain::is_entry_point(function) => true,
            (Some(_), Some(file)) => toolchain::is_toolchain_source(file),
            // Linked in from elsewhere, as the CUDA runtime is by default.
            (Some(library), None) => with_debug_info.contains(library),
        };
        calls_launch_stub = toolchain::is_wrapped_launch_stub(function);
    }
    // With no debug info to say so, only its symbols show the runtime that nvcc links in.
    let without_lines = frames.iter().take_while(|frame| frame.file.is_none()).count();
    let is_runtime_function =
        |frame: &ShownFrame| frame.function.as_deref().is_some_and(toolchain::is_runtime_function);
    if let Some(entry) = frames[..without_lines].iter().rposition(is_runtime_function) {
        frames[..=entry].iter_mut().for_each(|frame| frame.plumbing = true);
    }
    let files: Vec<_> = frames.iter().map(|frame| frame.file.as_deref().unwrap_or_default()).collect();
    let mut plumbing: Vec<_> = frames.iter().map(|frame| frame.plumbing).collect();
    mark_generated(&files, &mut plumbing);
    frames.iter_mut().zip(plumbing).for_each(|(frame, plumbing)| frame.plumbing = plumbing);
}

fn is_runtime(library: &str) -> bool {
    toolchain::is_system_library(library) || is_cuda_library(library) || is_plumbing(library)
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

    #[test]
    fn without_debug_info_the_static_runtime_is_known_by_its_symbols() {
        let kept = |functions: &[&str]| {
            let frame = |function: &&str| ShownFrame {
                library: Some("/job/solver".into()),
                function: Some(function.to_string()),
                ..ShownFrame::default()
            };
            let mut frames: Vec<_> = functions.iter().map(frame).collect();
            mark(&mut frames);
            frames.into_iter().filter(|frame| !frame.plumbing).flat_map(|frame| frame.function).collect::<Vec<_>>()
        };
        let wrapper = "cudaError cudaMalloc<float>(float**, unsigned long)";
        assert_eq!(
            kept(&["libcudart_static_53", "cudaMalloc", wrapper, "cudaMallocOrDie(int)", "main", "_start"]),
            ["cudaMallocOrDie(int)", "main"]
        );
        let launch = ["cudaLaunchKernel", "__cudaLaunchKernel_helper(dim3)", "__device_stub__Z3addv()", "add()"];
        assert_eq!(kept(&[&launch[..], &["step()"]].concat()), ["step()"]);
        assert_eq!(kept(&["step()", "main"]), ["step()", "main"]);
    }
}
