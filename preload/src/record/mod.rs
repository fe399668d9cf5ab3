//! Recording an event from any thread.
//!
//! Nothing here takes a lock. Once a thread has seen a call site, recording from it makes no allocation and no
//! system call either.

pub mod channel;
mod guard;
mod in_flight;
pub mod intern;
mod interner;
pub mod native_stack;
mod python_stack;
mod shared;
mod thread;

use graphwatch_protos::trace::Capability;
use graphwatch_protos::trace::event::Kind;

pub use guard::{contain, enter, enter_from_signal, has_panicked, is_inside, shield};
pub use in_flight::{CallInFlight, InFlight, calls_in_flight};
pub use interner::Interner;
pub use python_stack::choose_usual_stacks;
pub use shared::{List, PerProcess};
pub use thread::{Stacks, Thread};

/// Records one fact, now. Does nothing inside [`enter`].
pub fn event(kind: Kind, stacks: Stacks) {
    enter(|thread| thread.record(kind, stacks));
}

/// Records whether one of the recorder's optional senses works in this process.
pub fn capability(name: &str, active: bool, detail: &str) {
    event(Kind::Capability(Capability { name: name.into(), active, detail: detail.into() }), Stacks::None);
}

/// `CLOCK_MONOTONIC` in nanoseconds.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Drops, in the child of a fork, all that belongs to the parent. Interned ids stay valid.
pub fn forget_parent() {
    guard::forget_thread();
    channel::forget_parent();
}
