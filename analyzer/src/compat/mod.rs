//! Released items that the analyzer itself no longer uses.

pub(crate) mod outputs;
