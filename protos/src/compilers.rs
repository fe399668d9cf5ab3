//! Which programs are compilers. The recorder keeps their input when they crash; the analyzer notes when they run.

const COMPILERS: &[&str] = &[
    "as",
    "c++",
    "cc",
    "cc1",
    "cc1plus",
    "cicc",
    "clang",
    "clang++",
    "cudafe++",
    "fatbinary",
    "g++",
    "gcc",
    "ld",
    "llc",
    "lld",
    "nvcc",
    "nvlink",
    "opt",
    "ptxas",
    "rustc",
    "tileiras",
];

/// The options whose value is a file to write.
pub const OUTPUT_OPTIONS: [&str; 3] = ["-o", "--output", "--output-file"];

/// Splits `PATH`, `@PATH` or `--option=PATH` before the path.
pub fn file_in(argument: &str) -> (&str, &str) {
    match argument.find('=') {
        Some(equals) if argument.starts_with('-') => argument.split_at(equals + 1),
        _ => argument.split_at(argument.starts_with('@').into()),
    }
}

/// Whether `program` is a compiler or one of its stages, whatever its folder, target prefix or version suffix.
pub fn is_compiler(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').strip_suffix('-').unwrap_or(name);
    let tool =
        if unversioned.contains("-linux-") { unversioned.rsplit('-').next() } else { unversioned.split('-').next() };
    tool.is_some_and(|tool| COMPILERS.contains(&tool))
}

#[cfg(test)]
mod tests {
    use super::is_compiler;

    #[test]
    fn compilers_are_known_under_their_usual_names() {
        for name in ["/usr/local/cuda/bin/ptxas", "ptxas-blackwell", "x86_64-linux-gnu-g++-12", "clang-18.1", "cc1"] {
            assert!(is_compiler(name), "{name}");
        }
        for name in ["python3.12", "/opt/gcc/bin/run", "ldconfig", "save-as", "nvidia-smi", ""] {
            assert!(!is_compiler(name), "{name}");
        }
    }
}
