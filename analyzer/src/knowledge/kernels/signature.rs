//! What a kernel's mangled name says: its parameters' types, and a name fit for a report.

use cpp_demangle::{DemangleOptions, Symbol};

/// Demangling can grow a name exponentially.
const LONGEST_NAME: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterType {
    ConstPointer,
    Pointer,
    Float,
    Integer,
    /// A struct that begins with a tensor's address.
    TensorView {
        constant: bool,
    },
    Other,
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle(name: &str) -> Option<String> {
    let mut text = Bounded(String::new());
    let symbol = Symbol::new(name.as_bytes()).ok().filter(|_| name.starts_with("_Z"))?;
    symbol.structured_demangle(&mut text, &DemangleOptions::new()).ok()?;
    Some(text.0)
}

/// Empty when the name is not mangled, or cannot be read.
pub fn parameter_types(name: &str) -> Vec<ParameterType> {
    let Some(text) = demangle(name) else { return Vec::new() };
    let Some(list) = text.strip_suffix(')') else { return Vec::new() };
    let mut types = Vec::new();
    let (mut depth, mut end) = (0, list.len());
    for (at, character) in list.char_indices().rev() {
        match character {
            ')' | '>' | ']' | '}' => depth += 1,
            '(' | ',' if depth == 0 => {
                types.push(classify(list[at + 1..end].trim()));
                end = at;
                if character == '(' {
                    types.reverse();
                    return types;
                }
            }
            '(' | '<' | '[' | '{' => depth -= 1,
            _ => {}
        }
    }
    Vec::new()
}

fn classify(text: &str) -> ParameterType {
    let text = text.trim_end_matches(" restrict").trim_end_matches(" const");
    let (outer, arguments) = text.split_once('<').unwrap_or((text, ""));
    match text.strip_suffix('*') {
        Some(pointee) if pointee.trim_end().ends_with("const") => ParameterType::ConstPointer,
        Some(_) => ParameterType::Pointer,
        None if ["TensorInfo", "PackedTensorAccessor", "wp::array_t"].iter().any(|view| outer.ends_with(view)) => {
            ParameterType::TensorView {
                constant: arguments.split(',').next().is_some_and(|element| element.ends_with("const")),
            }
        }
        None if matches!(text, "float" | "double") => ParameterType::Float,
        None if ["int", "long", "short", "char", "bool"].contains(&text.rsplit(' ').next().unwrap_or(text)) => {
            ParameterType::Integer
        }
        None => ParameterType::Other,
    }
}

/// The identifiers of a mangled name, in order. This works on names that the demangler gives up on.
fn identifiers(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let start = rest.find(|character: char| character.is_ascii_digit())?;
            let digits = rest[start..].bytes().take_while(u8::is_ascii_digit).count();
            let (number, after) = rest[start..].split_at(digits);
            // Numbers also stand in literals, as in `Li4E`, and in back references, as in `S3_`.
            let is_length = !after.starts_with(['E', '_']) || after.starts_with("_GLOBAL") || after.starts_with("__");
            let identifier = number.parse().ok().and_then(|length: usize| after.get(..length)).filter(|_| is_length);
            rest = &after[identifier.map_or(0, str::len)..];
            if identifier.is_some() {
                return identifier;
            }
        }
    })
}

/// "CUDAFunctor_add" for one of ATen's elementwise kernels, "softmax_warp_forward" for a templated one.
pub fn short_name(name: &str) -> &str {
    const NAMESPACES: [&str; 10] =
        ["at", "native", "cuda", "detail", "cub", "c10", "internal", "cudnn", "cutlass", "cublasLt"];
    const WRAPPERS: [&str; 8] = [
        "elementwise_kernel",
        "gpu_kernel_impl",
        "UnaryFunctor",
        "BinaryFunctor",
        "binary_internal",
        "multi_tensor_apply_kernel",
        "Metadata",
        "TensorIterator",
    ];
    let tells = |identifier: &&str| {
        let is_plumbing = NAMESPACES.contains(identifier) || identifier.starts_with("_GLOBAL__N");
        !is_plumbing
            && !WRAPPERS.iter().any(|wrapper| identifier.contains(wrapper))
            && !identifier.starts_with("Kernel")
    };
    let name = match name.strip_prefix("_Z") {
        Some(mangled) => identifiers(mangled).find(tells).unwrap_or(name),
        None if name.is_empty() => "a kernel",
        None => name,
    };
    // A library's names go on with types and tile sizes.
    let is_catalogued = ["_xmma_", "cutlass_"].iter().any(|mark| name.contains(mark));
    name.find("gemm_").filter(|_| is_catalogued).map_or(name, |at| &name[..at + "gemm".len()])
}

#[cfg(test)]
mod tests {
    use super::ParameterType::*;
    use super::*;

    #[test]
    fn constness_and_scalars_come_from_the_name() {
        assert_eq!(parameter_types("_Z5scalePKfPffi"), [ConstPointer, Pointer, Float, Integer]);
        assert_eq!(parameter_types("_Z1kIfEvPKT_St5arrayIPcLm2EE"), [ConstPointer, Other]);
        assert_eq!(parameter_types("triton_poi_fused_add_0"), []);
    }

    #[test]
    fn a_short_name_skips_the_wrappers() {
        let add =
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
        assert_eq!(short_name(add), "CUDAFunctor_add");
        assert_eq!(short_name("_Z5scalePKfPffi"), "scale");
        assert_eq!(short_name("blur"), "blur");
    }
}
