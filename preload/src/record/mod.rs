//! Recording an event from any thread.
//!
//! Once a thread has seen a call site, recording from it takes no lock and makes no allocation or system call. A new
//! stack takes the loader's lock and runs the unwinder, so what a signal handler can reach records with `Stacks::None`.

mod cache;
pub mod channel;
mod guard;
mod in_flight;
pub mod intern;
mod interner;
mod library_call;
pub mod native_stack;
mod python_stack;
mod thread;

use graphwatch_protos::trace::Capability;
use graphwatch_protos::trace::event::Kind;

pub use cache::Cache;
pub use guard::{has_recorded, is_inside, thread_exit_key, with_fresh_recorder, with_recorder};
pub use in_flight::{CallInFlight, InFlight, calls_in_flight};
pub use library_call::{Extent, ProductLayout, RawCall};
pub use python_stack::{
    Annotated, annotate_python_stacks_with, choose_usual_stacks, intern_python_stack, is_native_program,
};
pub use thread::{Stacks, Thread};

/// Records one fact, now. Does nothing inside [`with_recorder`].
pub fn event(kind: Kind, stacks: Stacks) {
    with_recorder(|thread| thread.record(kind, stacks));
}

/// Records whether one of the recorder's optional parts works in this process.
pub fn capability(name: &str, active: bool, detail: &str) {
    event(Kind::Capability(Capability { name: name.into(), active, detail: detail.into() }), Stacks::None);
}

/// Drops, in the child of a fork, all that belongs to the parent. Interned ids stay valid.
pub fn forget_parent() {
    guard::forget_thread();
    channel::forget_parent();
}
