//! Released names that the analyzer itself no longer uses. Each file is re-exported from the module that it is named for.

pub(crate) mod model;
