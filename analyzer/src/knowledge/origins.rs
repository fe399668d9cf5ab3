//! What a call's stack says about the kind of code that made it.

use super::code::vendor_of;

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

/// As they stand in PyTorch's mangled symbols, where the length keeps `nonzero` apart from `is_nonzero`.
const DATA_DEPENDENT_OPERATORS: [&str; 7] = [
    "7nonzero",
    "11nonzero_out",
    "13masked_select",
    "8_unique2",
    "10unique_dim",
    "18unique_consecutive",
    "repeat_interleave",
];

pub struct Origins<'a> {
    pub api: &'a str,
    /// The file and function of each Python frame, innermost first.
    pub python: Vec<(&'a str, &'a str)>,
    /// The library and function of each native frame, innermost first.
    pub native: Vec<(&'a str, &'a str)>,
}

impl Origins<'_> {
    /// Leaves out the callers that it shares with `outer`: an autotuner may itself capture the code that it times.
    pub fn within(mut self, outer: &Self) -> Self {
        let shared = self.python.iter().rev().zip(outer.python.iter().rev()).take_while(|(a, b)| a == b).count();
        self.python.truncate(self.python.len() - shared);
        self.native.retain(|(_, function)| outer.native.iter().all(|(_, other)| other != function));
        self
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
        self.compiler_with_workers().is_some() || self.has_file(&OTHER_COMPILER_FILES)
    }

    /// The compiler at work, if it is one that compiles in other processes, so that only its loads are seen.
    pub fn compiler_with_workers(&self) -> Option<&'static str> {
        self.has_file(&TORCH_COMPILE_FILES).then_some("torch.compile")
    }

    /// CuPy makes the same kernel whenever it is asked, with no profiling or tuning that a warm-up would have fed.
    pub fn compiles_without_tuning(&self) -> bool {
        self.has_file(&["cupy/cuda/compiler.py"])
    }

    /// Triton builds a kernel's host-side launcher on first use, even when the kernel was compiled beforehand.
    pub fn builds_host_code(&self) -> bool {
        self.has_file(&["triton/runtime/build.py"])
    }

    /// Whether a framework cut the program into graphs, of which some may rightly be empty.
    pub fn captures_every_part(&self) -> bool {
        self.python.iter().any(|&(_, function)| function == "make_graphed_callables")
    }

    pub fn pins_for_a_data_loader(&self) -> bool {
        self.has_file(&["_utils/pin_memory.py"])
    }

    /// Whether the call, which follows a launch of `last_kernel`, learns a result's shape from the GPU.
    pub fn counts_elements(&self, last_kernel: &str) -> bool {
        last_kernel.contains("NonZero") || self.has_symbol(&DATA_DEPENDENT_OPERATORS)
    }

    pub fn checks_a_solver_status(&self) -> bool {
        self.has_symbol(&["linalg_check_errors"])
    }

    pub fn destroys_a_library_handle(&self) -> bool {
        self.has_symbol(&["Destroy"])
    }

    /// Whether it is an allocator that makes itself an exception to the capture's rules on a capturing stream.
    pub fn is_capture_aware_allocator(&self) -> bool {
        self.native.iter().any(|(library, _)| library.contains("libc10_cuda"))
    }

    pub fn empties_a_cache(&self) -> bool {
        self.python.first().is_some_and(|&(_, function)| function == "empty_cache") || self.has_symbol(&["emptyCache"])
    }

    /// The outermost of NVIDIA's libraries on the stack.
    pub fn vendor(&self) -> Option<&'static str> {
        self.native.iter().rev().find_map(|(library, _)| vendor_of(library))
    }

    /// Whether a Python file on the stack ends with one of these.
    fn has_file(&self, endings: &[&str]) -> bool {
        self.python.iter().any(|(file, _)| endings.iter().any(|ending| file.ends_with(ending)))
    }

    /// Whether a native function on the stack has one of these in its name.
    fn has_symbol(&self, parts: &[&str]) -> bool {
        self.native.iter().any(|(_, function)| parts.iter().any(|part| function.contains(part)))
    }
}
