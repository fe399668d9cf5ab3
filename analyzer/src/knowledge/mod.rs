//! Everything that is known of a particular framework, library or kernel. No other module names their internals.
//!
//! It depends on nothing else in the analyzer: it is given names and parameters, and answers in general terms.

pub mod code;
pub(crate) mod frames;
pub(crate) mod generated_names;
pub mod kernels;
mod operand;
pub(crate) mod toolchain;

pub use operand::{Mode, Operand};
