pub use crate::knowledge::frames::{is_cuda_library, is_plumbing, mark_generated};
pub use crate::knowledge::{code, kernels};
