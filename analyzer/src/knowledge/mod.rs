//! What is known about particular frameworks, libraries and kernels.

pub(crate) mod generated_names;
pub(crate) mod toolchain;
