//! Replays a graphwatch trace and explains what went wrong in it.
#![forbid(unsafe_code)]

pub mod escape;
pub mod input;
