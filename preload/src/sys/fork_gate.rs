//! Keeps a `fork` from happening while the recorder looks through the loaded objects.
//!
//! Looking holds a lock of the loader's that glibc does not reset in the child, whose next `dlopen` would then hang.
//! Either side may be a signal handler that interrupted the other, so neither waits for long.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::{now, pause};

const PATIENCE_NANOSECONDS: u64 = 1_000_000_000;
const POLL: Duration = Duration::from_micros(100);

static LOOKING: AtomicU32 = AtomicU32::new(0);
static FORKING: AtomicU32 = AtomicU32::new(0);
/// When the latest fork stops being waited for.
static CLOSED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Runs `look`, which may call `dl_iterate_phdr`, as the unwinder does before glibc 2.35.
pub fn between_forks<R>(look: impl FnOnce() -> R) -> R {
    let mut deadline = None;
    LOOKING.fetch_add(1, SeqCst);
    while FORKING.load(SeqCst) != 0 && now() < *deadline.get_or_insert_with(|| CLOSED_UNTIL.load(SeqCst)) {
        count_down(&LOOKING);
        pause(POLL);
        LOOKING.fetch_add(1, SeqCst);
    }
    let result = look();
    count_down(&LOOKING);
    result
}

/// Before a fork.
pub fn close() {
    let deadline = now() + PATIENCE_NANOSECONDS;
    CLOSED_UNTIL.fetch_max(deadline, SeqCst);
    FORKING.fetch_add(1, SeqCst);
    while LOOKING.load(SeqCst) != 0 && now() < deadline {
        pause(POLL);
    }
}

pub extern "C" fn open_in_parent() {
    count_down(&FORKING);
}

pub fn open_in_child() {
    LOOKING.store(0, SeqCst);
    FORKING.store(0, SeqCst);
}

/// A fork from a signal handler resets the counts under the code that it interrupted.
fn count_down(count: &AtomicU32) {
    count.update(SeqCst, SeqCst, |count| count.saturating_sub(1));
}
