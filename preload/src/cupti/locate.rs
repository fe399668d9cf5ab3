//! Decides which CUPTI to use, if any.

use std::path::{Path, PathBuf};

use crate::settings::setting;
use crate::sys::loaded;
use crate::writer;

const TOOLKIT_VARIABLES: [&str; 2] = ["CUDA_HOME", "CUDA_PATH"];
const DEFAULT_TOOLKIT: &str = "/usr/local/cuda";
const IN_TOOLKIT: [&str; 3] = ["extras/CUPTI/lib64", "lib64", "lib"];
const IN_SITE_PACKAGES: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

/// A path or name for `dlopen`, or why there is none.
///
/// A library that the program loads later binds to ours if the names agree, so we prefer the one that it would load.
pub fn find() -> Result<String, String> {
    let loaded = loaded_paths();
    if loaded.iter().any(|path| is_named(path, "libproton")) {
        return Err("the program has loaded Proton, whose own copy of CUPTI must be the first".into());
    }
    let in_use = loaded.iter().find(|path| is_named(path, "libcupti")).cloned();
    if let Some(path) = in_use.or_else(|| setting("GRAPHWATCH_CUPTI")) {
        return Ok(path);
    }
    if loaded.iter().any(|path| is_named(path, "libtorch_cuda.so")) {
        return Err("this PyTorch may have CUPTI built in, and a second copy would break its profiler".into());
    }
    let names: Vec<_> =
        (12..=(writer::driver_version() / 1000).min(13)).rev().map(|major| format!("libcupti.so.{major}")).collect();
    let mut candidates = folders(&loaded).into_iter().flat_map(|at| names.iter().map(move |name| at.join(name)));
    let found = candidates.find(|path| path.is_file()).ok_or("no libcupti was found: set GRAPHWATCH_CUPTI")?;
    Ok(found.to_string_lossy().into_owned())
}

fn folders(loaded: &[String]) -> Vec<PathBuf> {
    let is_site = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut sites: Vec<_> = loaded.iter().filter_map(|path| Path::new(path).ancestors().find(is_site)).collect();
    sites.dedup();
    let wheels = sites.into_iter().flat_map(|site| IN_SITE_PACKAGES.map(|folder| site.join(folder)));
    let runtimes = loaded.iter().filter(|path| is_named(path, "libcudart"));
    let beside_runtime = runtimes.filter_map(|path| Some(Path::new(path).parent()?.to_owned()));
    let search_path = setting("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = std::env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    let toolkits = TOOLKIT_VARIABLES.into_iter().filter_map(setting).chain([DEFAULT_TOOLKIT.into()]);
    let in_toolkits = toolkits.flat_map(|toolkit| IN_TOOLKIT.map(|folder| Path::new(&toolkit).join(folder)));
    wheels.chain(beside_runtime).chain(searched).chain(in_toolkits).collect()
}

fn is_named(path: &str, prefix: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(prefix))
}

fn loaded_paths() -> Vec<String> {
    let mut paths = Vec::new();
    loaded::each(|object| {
        paths.push(object.path());
        None::<()>
    });
    paths
}
