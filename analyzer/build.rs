//! Builds libgraphwatch.so for the command to carry, since `cargo install` and wheels ship executables only.
//!
//! Debug builds carry nothing, and use the library that a workspace build leaves beside the command.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let wanted = env::var("PROFILE")? == "release"
        && env::var("CARGO_CFG_TARGET_OS")? == "linux"
        && env::var_os("CARGO_FEATURE_EMBED_LIBRARY").is_some();
    let library = if wanted { build_library(&out.join("library"))? } else { Vec::new() };
    Ok(fs::write(out.join("libgraphwatch.so"), library)?)
}

fn build_library(target_dir: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    for input in ["../preload", "../protos", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--manifest-path", "../preload/Cargo.toml", "--target", &target, "--target-dir"])
        .arg(target_dir)
        // The outer build holds the lock on its own build directory.
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("building libgraphwatch.so failed: {status}").into());
    }
    Ok(fs::read(target_dir.join(target).join("release/libgraphwatch.so"))?)
}
