//! From the channel to the file.
//!
//! Events wait in memory, with no thread and no file, until the process uses the driver or someone calls [`flush`].

mod arguments;
mod cap;
mod chunks;
mod definitions;
mod output;
mod process_info;
mod wait;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{ProcessEnd, process_end::Cause};

use crate::callouts;
use crate::process::identity::in_borrowed_memory;
use crate::record::{self, PerProcess, Stacks};
pub use arguments::LaunchHeader;
pub use cap::read_settings;
use chunks::{Chunks, Urgency};
pub use definitions::fingerprint;
pub use output::{TraceFile, may_grow_to};
pub use process_info::{describe_driver, driver_version};
pub use wait::pause;

/// With the time that a blocked release may hold events up, this bounds what a SIGKILL loses.
const TICK: Duration = Duration::from_millis(40);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough to write a full channel to a slow disk.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Stated, or `RUST_MIN_STACK` in the program's environment would decide.
const STACK_BYTES: usize = 2 << 20;

static WRITER: PerProcess<Writer> = PerProcess::new();

thread_local! {
    static IS_WRITER: Cell<bool> = const { Cell::new(false) };
}

struct Writer {
    /// Only ever tried, since its holder may have crashed.
    chunks: Mutex<Option<Box<Chunks>>>,
    has_thread: AtomicBool,
    exiting: AtomicBool,
    ticking: AtomicBool,
    /// Changes whenever the thread should wake.
    alarm: AtomicU32,
    flushes_asked: AtomicU32,
    flushes_done: AtomicU32,
    /// A flush that timed out. Until the thread gets there it is taken to be stuck, and is not waited for again.
    given_up_at: AtomicU32,
}

fn writer() -> &'static Writer {
    WRITER.get_or_init(|| Writer {
        chunks: Mutex::new(None),
        has_thread: AtomicBool::new(false),
        exiting: AtomicBool::new(false),
        ticking: AtomicBool::new(true),
        alarm: AtomicU32::new(0),
        flushes_asked: AtomicU32::new(0),
        flushes_done: AtomicU32::new(0),
        given_up_at: AtomicU32::new(0),
    })
}

/// Starts the writer thread, once in a process.
pub fn start() {
    let writer = writer();
    crate::process::before_recording();
    let thread = std::thread::Builder::new().name("graphwatch".into()).stack_size(STACK_BYTES);
    wait::with_signals_blocked(|| thread.spawn(|| record::shield(|| writer.run()))).expect("a writer thread");
    writer.has_thread.store(true, Ordering::Release);
}

/// Whether this process has used the driver or has flushed.
pub fn has_trace() -> bool {
    WRITER.get().is_some()
}

/// Wakes the writer thread early. False if there is none, or if it is the caller.
pub fn hurry() -> bool {
    WRITER
        .get()
        .filter(|writer| writer.has_thread.load(Ordering::Acquire) && !IS_WRITER.get())
        .map(Writer::wake)
        .is_some()
}

/// Writes all that has been recorded, creating the file if need be. It is async-signal-safe, and gives up after
/// [`FLUSH_TIMEOUT`]. In a `vfork` child it does nothing.
pub fn flush() {
    if !in_borrowed_memory() {
        record::shield(|| writer().flush());
    }
}

/// Marks the end of this process's trace, if it has one, and flushes. Async-signal-safe.
pub fn finish(cause: Cause) {
    if has_trace() && !in_borrowed_memory() {
        let end = Kind::ProcessEnd(ProcessEnd { cause: cause.into() });
        record::enter_from_signal(|thread| thread.record(end, Stacks::None));
        // From now on only `flush` writes, so that the end of the process cannot cut a write in two.
        writer().ticking.store(false, Ordering::Release);
        flush();
    }
}

/// The process is exiting in good order, so a flush may compress and may take its time.
pub fn begin_exit() {
    if let Some(writer) = WRITER.get() {
        writer.exiting.store(true, Ordering::Release);
    }
}

/// Undoes [`finish`] after an `exec` that failed.
pub fn carry_on() {
    if let Some(writer) = WRITER.get().filter(|_| !in_borrowed_memory()) {
        writer.ticking.store(true, Ordering::Release);
    }
}

pub fn forget_parent() {
    WRITER.forget();
}

/// Prints one line on standard error, without the locks of `std`.
pub fn warn(message: &str) {
    let line = format!("graphwatch: {message}\n");
    // SAFETY: the buffer is valid for its length.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

impl Writer {
    fn run(&self) {
        IS_WRITER.set(true);
        loop {
            let alarm = self.alarm.load(Ordering::Acquire);
            let asked = self.flushes_asked.load(Ordering::Acquire);
            let next_tick = Instant::now() + TICK;
            if asked != self.flushes_done.load(Ordering::Relaxed) {
                if !self.write(if self.exiting.load(Ordering::Acquire) { Urgency::Exit } else { Urgency::Flush }) {
                    continue;
                }
                self.flushes_done.store(asked, Ordering::Release);
                wait::wake_all(&self.flushes_done);
            } else if self.ticking.load(Ordering::Acquire) {
                record::contain(callouts::writer_tick);
                self.write(Urgency::Tick);
            }
            wait::while_equal(&self.alarm, alarm, next_tick);
        }
    }

    fn wake(&self) {
        self.alarm.fetch_add(1, Ordering::Release);
        wait::wake_all(&self.alarm);
    }

    /// False, after a short pause, if another thread is writing.
    fn write(&self, urgency: Urgency) -> bool {
        let Ok(mut chunks) = self.chunks.try_lock() else {
            pause(Duration::from_millis(1));
            return false;
        };
        chunks.get_or_insert_with(|| Box::new(Chunks::new())).write(urgency);
        true
    }

    fn flush(&self) {
        let timeout = if self.exiting.load(Ordering::Acquire) { EXIT_TIMEOUT } else { FLUSH_TIMEOUT };
        let deadline = Instant::now() + timeout;
        if !self.has_thread.load(Ordering::Acquire) {
            while !wait::with_signals_blocked(|| self.write(Urgency::Flush)) && Instant::now() < deadline {}
            return;
        }
        let ticket = self.flushes_asked.fetch_add(1, Ordering::AcqRel) + 1;
        self.wake();
        loop {
            let done = self.flushes_done.load(Ordering::Acquire);
            if done >= ticket || done < self.given_up_at.load(Ordering::Relaxed) || self.chunks.is_poisoned() {
                return;
            }
            if Instant::now() >= deadline {
                return self.given_up_at.store(done + 1, Ordering::Relaxed);
            }
            wait::while_equal(&self.flushes_done, done, deadline);
        }
    }
}
