//! Where GPU code comes from: compilers at run time, or NVIDIA's libraries.

use graphwatch_protos::compilers::is_compiler;
use graphwatch_protos::trace::{event::Kind, module_load::Image};

/// Whether the event shows code being compiled: by a library, by a child process, or by the driver from PTX that
/// was written at run time.
pub fn makes_code(kind: &Kind) -> bool {
    match kind {
        Kind::Compile(_) => true,
        Kind::ChildStart(child) => compiler_in(&child.command).is_some(),
        Kind::ModuleLoad(load) => !load.embedded && load.image() == Image::Ptx && vendor_of(&load.caller).is_none(),
        _ => false,
    }
}

/// The compiler that a command runs, directly or through `sh -c`.
pub fn compiler_in(command: &[String]) -> Option<&str> {
    let program = match command {
        [_, flag, line] if flag == "-c" && !is_compiler(&command[0]) => line.split_whitespace().next()?,
        _ => command.first()?,
    };
    program.rsplit('/').next().filter(|name| is_compiler(name))
}

/// The name of one of NVIDIA's libraries, by its path. They unpack and load their own kernels on first use.
pub fn vendor_of(library: &str) -> Option<&'static str> {
    const LIBRARIES: [(&str, &str); 9] = [
        ("libcublas", "cuBLAS"),
        ("libcudnn", "cuDNN"),
        ("libcufft", "cuFFT"),
        ("libcurand", "cuRAND"),
        ("libcusolver", "cuSOLVER"),
        ("libcusparse", "cuSPARSE"),
        ("libcutensor", "cuTENSOR"),
        ("libnccl", "NCCL"),
        ("libnvinfer", "TensorRT"),
    ];
    let file = library.rsplit('/').next()?;
    LIBRARIES.iter().find(|(prefix, _)| file.starts_with(prefix)).map(|&(_, name)| name)
}
