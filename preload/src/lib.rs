//! `libgraphwatch.so`: records facts about a program's CUDA driver calls, and judges nothing.
//!
//! Data flows one way: [`interpose`] routes a call to its hook, the hook describes it to [`record`], and the
//! [`writer`] thread turns what all threads recorded into chunks of the trace.
#![cfg_attr(test, allow(dead_code, unused_imports, reason = "unit tests leave out the start-up code and `dlsym`"))]

mod adapters;
mod callouts;
mod compilers;
mod crash;
mod cupti;
mod driver;
mod fork_gate;
mod heap;
mod interpose;
mod lifecycle;
mod loaded;
mod prefetch;
mod process;
mod python;
mod record;
mod sys;
mod writer;
