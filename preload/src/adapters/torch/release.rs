//! Which PyTorch is loaded, read from its `version.py` so that no Python need run.

use std::ops::RangeInclusive;
use std::path::Path;

use crate::adapters::major_and_minor;
use crate::sys::loaded;

/// The releases of PyTorch 2 that `layout` describes.
const KNOWN_MINORS: RangeInclusive<u32> = 4..=16;

pub fn name() -> String {
    version().map_or("PyTorch".into(), |version| format!("PyTorch {version}"))
}

/// The minor version, or why the layouts must not be relied on.
pub fn known_minor() -> Result<u32, String> {
    let version = version().ok_or("PyTorch's version could not be read")?;
    match major_and_minor(&version) {
        Some((2, minor)) if KNOWN_MINORS.contains(&minor) => Ok(minor),
        _ => Err(format!("PyTorch {version}: only 2.{} to 2.{} are known", KNOWN_MINORS.start(), KNOWN_MINORS.end())),
    }
}

/// The path of PyTorch's Python bindings, if they are loaded.
pub fn bindings() -> Option<String> {
    loaded::each(|object| object.name().to_bytes().ends_with(b"/libtorch_python.so").then(|| object.path()))
}

fn version() -> Option<String> {
    let source = std::fs::read_to_string(Path::new(&bindings()?).parent()?.join("../version.py")).ok()?;
    version_in(&source).map(str::to_owned)
}

fn version_in(source: &str) -> Option<&str> {
    source.lines().find(|line| line.starts_with("__version__"))?.split(['\'', '"']).nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_version_among_other_mentions_of_it() {
        let source = "__all__ = ['__version__', 'cuda']\n__version__ = '2.8.0a0+5228986.nv25.05'\ncuda = '12.9'\n";
        assert_eq!(version_in(source).and_then(major_and_minor), Some((2, 8)));
        assert_eq!(version_in("cuda = '12.9'"), None);
    }
}
