//! The native frames that compilers, the CUDA runtime and the system add to a program's own.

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

pub fn is_toolchain_source(file: &str) -> bool {
    TOOLCHAIN_SOURCES.iter().any(|part| file.contains(part))
}

pub fn is_entry_point(function: &str) -> bool {
    function == "_start"
}

/// nvcc and clang turn a `<<<>>>` launch into a call of this function.
pub fn is_launch_stub(function: &str) -> bool {
    function.contains("__device_stub_")
}

/// nvcc calls its stub from a host function with the kernel's own name and line; clang's stub is that function itself.
/// Only nvcc's stub ends in the kernel's mangled name.
pub fn is_wrapped_launch_stub(function: &str) -> bool {
    function.contains("__device_stub__Z")
}

/// "cudaMalloc", or a wrapper from its header, but not the user's own "cudaCheck(int)".
pub fn is_runtime_function(name: &str) -> bool {
    let is_api = |name: &str| name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    name.starts_with("__cuda")
        || (is_api(name) && !name.contains('('))
        || name.strip_prefix("cudaError ").is_some_and(is_api)
}

/// The C and C++ runtimes, and the Python interpreter.
pub fn is_system_library(library: &str) -> bool {
    let name = library.rsplit('/').next().unwrap_or(library);
    let is_version = |text: &str| text.chars().all(|character| character.is_ascii_digit() || character == '.');
    name.strip_prefix("python").is_some_and(is_version)
        || SYSTEM_LIBRARIES.iter().any(|prefix| name.starts_with(prefix))
}
