//! Thin layers over the kernel and the C library. They know nothing of the rest of the recorder.

pub mod memory;
