//! Released items that the analyzer itself no longer uses. Each is re-exported at its released path.
#![allow(deprecated)]

pub(crate) mod graphs;
pub(crate) mod model;
pub(crate) mod outputs;
pub(crate) mod rules;
