//! `libgraphwatch.so`: records facts about a program's CUDA driver calls, and judges nothing.

mod exports;
pub mod python;
