//! The CUDA driver: the table of hooked calls, and what they share.
//!
//! A program reaches the driver by linking, by `dlsym` or by `cuGetProcAddress`. Each entry of the table serves all
//! three: it is exported under the driver's name, and handed out in place of the driver's address.

mod abi;
mod call;
mod captures;
mod contexts;
mod copies;
mod hooks;
mod host_memory;
mod init;
mod kernels;
mod library;
mod log;
mod modules;
mod table;
mod work;

pub use library::{bind, hook_for, is_hooked};

/// What a thread remembers, so that it need not ask the driver or take a lock for each call.
#[derive(Default)]
pub struct ThreadCache {
    context: contexts::Current,
    kernels: kernels::Layouts,
}

/// Another thread of the parent may have held these locks.
pub fn forget_parent() {
    contexts::forget_parent();
    modules::forget_parent();
    host_memory::forget_parent();
    init::forget_parent();
}
