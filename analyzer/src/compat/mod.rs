//! Released items that the analyzer itself no longer uses. Each is re-exported at its released path.

pub(crate) mod model;
pub(crate) mod outputs;
