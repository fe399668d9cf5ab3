//! Thin layers over the kernel, the loader and the C library. They know nothing of the rest of the recorder.

mod boundary;
mod clock;
pub mod descriptors;
pub mod fork_gate;
mod heap;
pub mod loaded;
pub mod machine;
pub mod memory;
pub mod prefetch;
mod shared;
mod spare_stack;
pub mod strings;
pub mod thread_local;
pub mod wait;
mod warning;
pub mod words;

pub use boundary::{catch_panic, has_panicked, if_recording, without_cancellation};
pub use clock::now;
pub use shared::{List, PerProcess};
pub use spare_stack::on_spare_stack;
pub use wait::pause;
pub use warning::{print_deferred_warnings, warn};

pub fn thread_id() -> u32 {
    // SAFETY: no preconditions. glibc has no wrapper before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}
