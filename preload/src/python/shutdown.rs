//! Keeps readers off their frames while the interpreter shuts down.
//!
//! Shutdown unmaps the frames of daemon threads, which may be inside a driver call just then. Asking whether it has
//! begun is not enough, since a reader can be descheduled right after the answer. So readers on other threads than the
//! main one announce themselves, and an `atexit` callback turns new ones away and waits for those under way.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use super::api::{self, Object, Python};
use super::interpreter::Interpreter;

/// A reader that takes longer is stopped or gone, and the program must still be able to exit.
const PATIENCE: Duration = Duration::from_secs(1);

/// Threads are spread over several counters, each on its own cache line.
#[repr(align(64))]
struct Readers(AtomicU32);

static READERS: [Readers; 64] = [const { Readers(AtomicU32::new(0)) }; 64];
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// The process that asked for the callback; 0 before that.
static GUARDED_PROCESS: AtomicU32 = AtomicU32::new(0);
static CLOSED: AtomicBool = AtomicBool::new(false);

/// The right to read this thread's frames.
pub struct Reading(Option<&'static Readers>);

impl Reading {
    /// For a thread that will read again and again.
    #[inline]
    pub fn begin() -> Option<Self> {
        if MAIN_THREAD.load(Relaxed) != this_thread() && GUARDED_PROCESS.load(Relaxed) == 0 {
            meet_thread();
        }
        Self::begin_once()
    }

    /// Asks nothing of the interpreter, so that a process which only starts a child is left as it was.
    #[inline]
    pub fn begin_once() -> Option<Self> {
        let thread = this_thread();
        if MAIN_THREAD.load(Relaxed) == thread {
            return Some(Self(None));
        }
        let readers = &READERS[thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58];
        readers.0.fetch_add(1, SeqCst);
        Some(Self(Some(readers))).filter(|_| !CLOSED.load(SeqCst))
    }
}

impl Drop for Reading {
    #[inline]
    fn drop(&mut self) {
        if let Some(readers) = self.0 {
            readers.0.fetch_sub(1, Release);
        }
    }
}

#[inline]
fn this_thread() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::pthread_self() as usize }
}

#[cold]
fn meet_thread() {
    if Interpreter::get().and_then(Interpreter::thread_state).is_none() {
        return;
    }
    let process = std::process::id();
    // SAFETY: no preconditions.
    if unsafe { libc::syscall(libc::SYS_gettid) } == process.into() {
        MAIN_THREAD.store(this_thread(), Relaxed);
    } else if GUARDED_PROCESS.swap(process, Relaxed) == 0 && !api::run_soon(register_callback) {
        GUARDED_PROCESS.store(0, Relaxed);
    }
}

fn register_callback(python: Python) -> Option<()> {
    static CALLBACK: api::Function = api::Function::new(c"graphwatch_stop_reading_stacks", stop_readers);
    python.import(c"atexit")?.attribute(c"register")?.call(&[&python.function(&CALLBACK)?]).map(drop)
}

fn stop_readers(_: Python, _arguments: &[Object]) -> Option<()> {
    CLOSED.store(true, SeqCst);
    // A forked child inherits the counts of threads that it does not have.
    if GUARDED_PROCESS.load(Relaxed) == std::process::id() {
        let start = Instant::now();
        while READERS.iter().any(|readers| readers.0.load(SeqCst) != 0) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    Some(())
}
