//! Names the libraries that keep a memory pool into which no adapter sees, so that silence about them is explained.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::loaded;

/// Each library's name, and a part of its path.
const POOLS: [(&str, &str); 6] = [
    ("xla", "/xla_cuda_plugin"),
    ("tensorflow", "/libtensorflow_framework."),
    ("rmm", "/librmm."),
    ("onnxruntime", "/libonnxruntime_providers_cuda."),
    ("ggml", "/libggml-cuda."),
    ("paddle", "/libpaddle."),
];

pub fn announce() {
    static ANNOUNCED: [AtomicBool; POOLS.len()] = [const { AtomicBool::new(false) }; POOLS.len()];
    static LAST_LOAD_COUNT: AtomicU64 = AtomicU64::new(0);

    let load_count = loaded::load_count();
    if LAST_LOAD_COUNT.swap(load_count, Relaxed) == load_count {
        return;
    }
    for ((name, part), announced) in POOLS.iter().zip(&ANNOUNCED) {
        let is_loaded = loaded::each(|object| object.name().to_string_lossy().contains(part).then_some(())).is_some();
        if is_loaded && !announced.swap(true, Relaxed) {
            super::announce(name, false, "no adapter sees the blocks inside its memory pool");
        }
    }
}
