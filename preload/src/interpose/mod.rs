//! Getting between the program and the functions that it calls, however it finds them.

pub mod jump;
pub mod next;
mod symbol;
pub mod variables;

use std::ffi::CStr;

pub use jump::Entry;
pub(crate) use jump::{jump_hook, jump_through};
pub use symbol::{Dlsym, Symbol, c_name, definition_for, libc_dlsym, lookup, lookup_near, with_library};

/// An export of ours that stands in for a library other than the driver, where programs also use `dlsym`.
pub struct Foreign {
    pub name: &'static CStr,
    /// Given the real function's address, the address to hand to the program.
    pub wrap: fn(usize) -> usize,
}
