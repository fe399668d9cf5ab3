//! Inductor's files. The `CompiledFxGraph` that runs one knows its lines, even when it came from a cache.

use std::ffi::CStr;

use super::{Compiled, Generator, origins};
use crate::python::api::{Object, Python};

pub(super) const GENERATOR: Generator = Generator {
    runner: "_inductor/output_code.py",
    wrote: |frame| cache_key(&frame.file).is_some(),
    names_its_files: true,
    read,
};

/// Inductor names a file by a hash of 52 characters.
fn cache_key(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.strip_suffix(".py").filter(|key| key.len() == 52)
}

fn read(python: Python, graph: &Object, path: &str) -> Option<Compiled> {
    let text = |name: &CStr| graph.attribute(name)?.text();
    // A Triton kernel's own file has such a name too.
    text(c"cache_key").filter(|own| Some(own.as_str()) == cache_key(path))?;
    let entry = |entry: Object| Some((entry.item(0)?.number()?, entry.item(1)?.text().unwrap_or_default()));
    let line_map: Vec<_> = graph.attribute(c"cache_linemap").iter().flat_map(Object::items).filter_map(entry).collect();
    let (source, listing) = (text(c"source_code")?, text(c"inductor_post_grad_graph_str").unwrap_or_default());
    Some(Compiled::new(origins::of_lines(&source, &line_map, &listing), reason_for_skipping(python, graph)))
}

fn reason_for_skipping(python: Python, graph: &Object) -> Option<String> {
    // Lowering notes a reason whether or not graphs were asked for. Only a skip that was logged is counted.
    let stated = || {
        let reason = graph.attribute(c"disabled_cudagraphs_reason")?.text()?;
        let counters = python.loaded_module(c"torch._dynamo.utils")?.attribute(c"counters")?;
        counters.entry(c"inductor")?.entry(c"cudagraph_skips")?.number().map(|_| reason)
    };
    let failed_checks = || {
        let checks = graph.attribute(c"cudagraph_info")?.attribute(c"cudagraph_fail_reasons")?;
        Some(checks.items().filter_map(|check| check.text()).collect::<Vec<_>>().join(", "))
    };
    stated().or_else(failed_checks).filter(|reason| !reason.is_empty())
}
