//! What is learnt of kernels from their code, and from the library calls that launch them.

mod accesses;
mod compiled;
mod descriptors;
mod helper;
mod licence;
mod recording;
mod tables;
