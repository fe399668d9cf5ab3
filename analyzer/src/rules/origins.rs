//! What a call's stack says about the kind of code that made it.

use crate::model::code::vendor_of;
use crate::model::{Call, Frame, Process};

const AUTOTUNER_FILES: [&str; 5] = [
    "triton/runtime/autotuner.py",
    "triton/testing.py",
    "_inductor/runtime/benchmarking.py",
    "_inductor/select_algorithm.py",
    "_inductor/autotune_process.py",
];
const AUTOTUNER_FUNCTIONS: [&str; 3] = ["autotun", "auto_tun", "do_bench"];
const TORCH_COMPILE_FILES: [&str; 2] = ["_dynamo/convert_frame.py", "_inductor/graph.py"];
const OTHER_COMPILER_FILES: [&str; 3] =
    ["triton/compiler/compiler.py", "cupy/cuda/compiler.py", "jax/_src/compiler.py"];

pub struct Origins<'a> {
    api: &'a str,
    /// The file and function of each Python frame, innermost first.
    python: Vec<(&'a str, &'a str)>,
    native: Vec<Frame>,
}

impl<'a> Origins<'a> {
    pub fn of(process: &'a Process, call: &Call) -> Self {
        let definitions = &process.definitions;
        let python = definitions.python_frames(call).collect();
        Self { api: definitions.api(call), python, native: definitions.stack(call.stack.native) }
    }

    /// Leaves out the callers that `call` shares with `outer`: an autotuner may itself capture the code that it times.
    pub fn within(process: &'a Process, call: &Call, outer: &Call) -> Self {
        let (mut origins, outer) = (Self::of(process, call), Self::of(process, outer));
        let shared = origins.python.iter().rev().zip(outer.python.iter().rev()).take_while(|(a, b)| a == b).count();
        origins.python.truncate(origins.python.len() - shared);
        origins.native.retain(|frame| outer.native.iter().all(|other| other.function != frame.function));
        origins
    }

    /// Whether the call serves the timing of candidate kernels.
    pub fn is_autotuner(&self) -> bool {
        let is_tuning = |&(file, function): &(&str, &str)| {
            // Every launch of a tuned Triton kernel passes through the autotuner's `run`.
            let in_tuner = AUTOTUNER_FILES.iter().any(|known| file.ends_with(known)) && function != "run";
            in_tuner || AUTOTUNER_FUNCTIONS.iter().any(|word| function.trim_start_matches('_').starts_with(word))
        };
        let times_convolutions = self.api.ends_with("Synchronize") && self.has_symbol(&["cudnn_convolution"]);
        self.python.iter().any(is_tuning) || times_convolutions || self.has_symbol(&["Autotun", "autotun", "cudnnFind"])
    }

    pub fn is_compiler(&self) -> bool {
        self.is_torch_compile() || self.has_file(&OTHER_COMPILER_FILES)
    }

    /// Whether torch.compile is compiling, as against running what it has compiled.
    pub fn is_torch_compile(&self) -> bool {
        self.has_file(&TORCH_COMPILE_FILES)
    }

    pub fn empties_a_cache(&self) -> bool {
        self.python.first().is_some_and(|&(_, function)| function == "empty_cache") || self.has_symbol(&["emptyCache"])
    }

    /// Whether a Python file on the stack ends with one of these.
    pub fn has_file(&self, endings: &[&str]) -> bool {
        self.python.iter().any(|(file, _)| endings.iter().any(|ending| file.ends_with(ending)))
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.python.iter().any(|&(_, function)| function == name)
    }

    /// Whether a native function on the stack has one of these in its name.
    pub fn has_symbol(&self, parts: &[&str]) -> bool {
        self.native.iter().any(|frame| parts.iter().any(|part| frame.function.contains(part)))
    }

    pub fn has_library(&self, name: &str) -> bool {
        self.native.iter().filter_map(|frame| frame.native.as_ref()).any(|native| native.library.contains(name))
    }

    /// The outermost of NVIDIA's libraries on the stack.
    pub fn vendor(&self) -> Option<&'static str> {
        self.native.iter().rev().find_map(|frame| vendor_of(&frame.native.as_ref()?.library))
    }
}
