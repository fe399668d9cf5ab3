//! The code that vLLM writes around Inductor's: a function for each piece of the FX graph that it leaves uncompiled,
//! such as attention. Each line of such a function assigns to the name of a node, and the node has a traceback.

use std::ffi::{CStr, CString};

use rustc_hash::FxHashMap;

use super::{Compiled, Generator};
use crate::python::PythonFrame;
use crate::python::api::{Object, Python};

pub(super) const GENERATOR: Generator =
    Generator { runner: "vllm/compilation/caching.py", wrote, names_its_files: false, read };

/// The piece's position in `submod_names` follows.
const PIECE: &str = "__vllm_inlined_submods__";
const ENTRY_POINT: &str = "execution_fn";
/// Ends the walk of a list of nodes that does not lead back to its root.
const MAX_NODES: usize = 4096;

/// All code from `exec` has this file name, such as the launchers of Triton's kernels.
fn wrote(frame: &PythonFrame) -> bool {
    frame.file == "<string>" && (frame.function == ENTRY_POINT || frame.function.starts_with(PIECE))
}

fn read(_: Python, runner: &Object, _path: &str) -> Option<Compiled> {
    let (source, names) = (field(runner, c"execution_code")?.text()?, field(runner, c"submod_names")?);
    let pieces = field(&field(&field(runner, c"vllm_backend")?, c"split_gm")?, c"_modules")?;
    let piece_at = |definition: &str| {
        let position = definition.strip_prefix("def ")?.strip_prefix(PIECE)?.split_once('(')?.0.parse().ok()?;
        tracebacks(&pieces.entry(&CString::new(names.item(position)?.text()?).ok()?)?)
    };
    let mut nodes = FxHashMap::default();
    let origin = |line: &str| {
        if line.starts_with("def ") {
            nodes = piece_at(line).unwrap_or_default();
        }
        line.split_once(" = ").and_then(|(name, _)| nodes.remove(name.trim_start())).unwrap_or_default()
    };
    let origins: Vec<String> = source.lines().map(origin).collect();
    Some(Compiled::new(origins.iter().map(String::as_str), None))
}

/// Of a `GraphModule`'s nodes, by name.
fn tracebacks(module: &Object) -> Option<FxHashMap<String, String>> {
    let root = field(&field(module, c"_graph")?, c"_root")?;
    let nodes = std::iter::successors(root.attribute(c"_next"), |node| node.attribute(c"_next"));
    let entry = |node: Object| {
        Some((node.attribute(c"name")?.text()?, node.attribute(c"meta")?.entry(c"stack_trace")?.text()?))
    };
    Some(nodes.take_while(|node| !node.is(&root)).take(MAX_NODES).filter_map(entry).collect())
}

/// Asking a module for an attribute that it lacks would run its `__getattr__`.
fn field(object: &Object, name: &CStr) -> Option<Object> {
    object.attribute(c"__dict__")?.entry(name)
}
