//! How the frameworks' caching allocators behave.

use std::collections::BTreeMap;

use graphwatch_protos::trace::{Allocator, Capability};

/// Sizes are rounded up to this, so all small tensors look alike.
pub const SMALLEST_BLOCK: u64 = 512;

pub fn noun(allocator: Allocator) -> &'static str {
    match allocator {
        Allocator::Torch => "tensor",
        Allocator::Cupy => "array",
        Allocator::TorchPinned => "pinned buffer",
    }
}

pub fn is_pinned(allocator: Allocator) -> bool {
    allocator == Allocator::TorchPinned
}

/// Whether it serves a capture from a private pool, whose blocks stay the graph's after they are freed.
pub fn has_private_pools(allocator: Allocator) -> bool {
    allocator == Allocator::Torch
}

/// PyTorch 2.12 to 2.14 allocate a generator's seed and offset inside the capture, but from the ordinary pool.
pub fn may_bypass_private_pool(bytes: u64) -> bool {
    bytes <= SMALLEST_BLOCK
}

/// From 2.11, PyTorch never hands out again a pinned block that was allocated during a capture.
pub fn retires_captured_blocks(allocator: Allocator, capabilities: &BTreeMap<String, Capability>) -> bool {
    if allocator != Allocator::TorchPinned {
        return false;
    }
    let release = capabilities.get("adapter:torch-pinned").map_or("", |adapter| &adapter.detail);
    let minor = release.strip_prefix("PyTorch 2.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_none_or(|minor| minor >= 11)
}

/// CuPy's adapter does not see an explicit `free()`, so a new block ends whatever it overlaps.
pub fn misses_frees(allocator: Allocator) -> bool {
    allocator == Allocator::Cupy
}
