//! The harness of the end-to-end tests: builds C programs, runs them under the real library, and reads what it wrote.
//! README.md has an example.

pub mod build;
mod made_up;
mod perfetto;
pub mod python;
mod report;
mod run;
mod trace;
mod usage;

pub use made_up::TraceFile;
pub use perfetto::Timeline;
pub use report::{Finding, Report, analyze, graphwatch};
pub use run::{Finished, Run, Running, wait_until};
pub use trace::{Process, Trace, read_chunks};
pub use usage::Usage;
