//! Getting between the program and the functions that it calls, however it finds them.

mod dlsym;
mod foreign;
pub mod jump;
mod symbol;

pub use foreign::Foreign;
pub use jump::Entry;
pub(crate) use jump::jump_hook;
pub use symbol::{Symbol, c_name, definition_for, lookup, with_library};
