//! The thread that decides when to ask for a dump, and that reads every dump. It makes no driver call.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{DumpedLaunch, Event, GpuDump, gpu_dump::Cause};
use graphwatch_protos::vendor;

use super::dump_settings::DumpSettings;
use super::{driver_thread, grid_ids, progress};
use crate::core_dump::{self, Facts, Problem};
use crate::driver::abi::CuResult;
use crate::driver::contexts;
use crate::record::{self, Stacks, intern};
use crate::sys::{self, descriptors, wait};
use crate::{code, writer};

const TICK: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(5);
/// The driver gathers a whole dump before it makes the file.
const TIME_TO_BEGIN: Duration = Duration::from_secs(15);
/// A file that has stopped growing for this long stays as it is.
const TIME_TO_GROW: Duration = Duration::from_secs(3);
/// The driver's thread is still at work when the file is whole, and can crash if the process exits under it.
const TIME_TO_TIDY: Duration = Duration::from_millis(200);
/// The longest that the program is held up. It is less than a crash's other threads wait.
const PATIENCE: Duration = Duration::from_secs(25);
/// A program that handles a signal may go on to save its state, which takes the context. So it counts as stuck only if
/// one wait for the GPU outlasts the signal by this much, and has lasted several times as long as any before.
const GRACE_NANOSECONDS: u64 = 1_000_000_000;
const TIMES_THE_LONGEST_WAIT: u64 = 4;
const STACK_BYTES: usize = 2 << 20;

pub struct Watcher {
    pub dumps: DumpSettings,
    pub hang_after: Option<Duration>,
    /// Of the calls that waited for the GPU and returned, in nanoseconds.
    pub longest_wait: AtomicU64,
    pub dying_of: AtomicI32,
    /// What the fault would have been reported as without a dump, where the driver now reports another error.
    pub usual_error: AtomicU32,
    pub error_is_overdue: AtomicBool,
    /// The last signal that the program handled, and its time.
    handled_signal: (AtomicI32, AtomicU64),
    /// The present context's dump has been read.
    has_read: AtomicBool,
    has_failed: AtomicBool,
    has_let_driver_finish: AtomicBool,
    /// In nanoseconds since the Unix epoch. A file that was changed no later is not the present context's.
    old_file: AtomicU64,
    asked: AtomicU32,
    done: AtomicU32,
}

fn changed_at(file: &Path) -> Option<u64> {
    let file = fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    Some(file.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos() as u64)
}

impl Watcher {
    pub fn new(dumps: DumpSettings, hang_after: Option<Duration>) -> Self {
        Self {
            old_file: dumps.files().filter_map(changed_at).max().unwrap_or(0).into(),
            dumps,
            hang_after,
            longest_wait: 0.into(),
            dying_of: 0.into(),
            usual_error: 0.into(),
            error_is_overdue: false.into(),
            handled_signal: Default::default(),
            has_read: false.into(),
            has_failed: false.into(),
            has_let_driver_finish: false.into(),
            asked: 0.into(),
            done: 0.into(),
        }
    }

    pub fn spawn(&'static self) {
        let thread = std::thread::Builder::new().name("graphwatch-gpu".into()).stack_size(STACK_BYTES);
        wait::with_signals_blocked(|| thread.spawn(|| sys::catch_panic(|| self.run()))).expect("a watcher thread");
    }

    pub fn start_afresh(&self) {
        self.old_file.fetch_max(self.dumps.files().filter_map(changed_at).max().unwrap_or(0), SeqCst);
        self.usual_error.store(0, SeqCst);
        [&self.has_read, &self.has_failed, &self.has_let_driver_finish, &self.error_is_overdue]
            .into_iter()
            .for_each(|flag| flag.store(false, SeqCst));
    }

    /// Whether the driver has made a dump's file. It costs a system call.
    pub fn has_dump(&self) -> bool {
        // In this order, since the flag is set before the file is removed.
        self.new_file().is_some() || self.has_read.load(SeqCst)
    }

    fn new_file(&self) -> Option<&'static Path> {
        self.dumps.files().find(|file| changed_at(file).is_some_and(|time| time > self.old_file.load(SeqCst)))
    }

    /// A call has returned a sticky error.
    pub fn context_failed(&self) {
        self.has_failed.store(true, SeqCst);
        if !self.has_read.load(SeqCst) {
            self.catch_up();
        }
        if !self.has_let_driver_finish.load(SeqCst) {
            driver_thread::wait_until_idle();
            self.has_let_driver_finish.store(true, SeqCst);
        }
    }

    pub fn note_signal(&self, signal: i32) {
        if self.handled_signal.0.swap(signal, SeqCst) == 0 {
            self.handled_signal.1.store(sys::now(), SeqCst);
        }
    }

    /// Waits until the thread has dealt with all that has happened so far. Async-signal-safe.
    pub fn catch_up(&self) {
        let (ticket, deadline) = (self.asked.fetch_add(1, SeqCst) + 1, Instant::now() + PATIENCE);
        wait::wake_all(&self.asked);
        while let done = self.done.load(SeqCst)
            && done < ticket
            && !sys::has_panicked()
            && Instant::now() < deadline
        {
            wait::while_equal(&self.done, done, deadline.min(Instant::now() + TICK));
        }
    }

    fn run(&self) {
        descriptors::unshare();
        let mut last_progress = (None, Instant::now());
        loop {
            let asked = self.asked.load(SeqCst);
            let finished = progress::finished_so_far();
            if finished.is_none() || finished != last_progress.0 {
                last_progress = (finished, Instant::now());
            }
            if !self.has_read.load(SeqCst) {
                self.look(finished.map(|_| last_progress.1.elapsed()));
            }
            self.done.store(asked, SeqCst);
            wait::wake_all(&self.done);
            let before = Instant::now();
            wait::while_equal(&self.asked, asked, before + TICK);
            // The process was stopped, and the GPU may not have had its next work.
            if before.elapsed() > 10 * TICK {
                last_progress.1 = Instant::now();
            }
        }
    }

    fn look(&self, stalled: Option<Duration>) {
        // The event's time is that of the GPU's state.
        let Some(event) = record::with_recorder(|thread| thread.event(Stacks::None)) else { return };
        let mut dump = match self.new_file() {
            Some(_) => GpuDump::default(),
            None if self.has_failed.load(SeqCst) && driver_thread::has_begun_a_dump() => GpuDump::default(),
            None if self.has_failed.load(SeqCst) => return,
            None => match self.reason_to_ask(stalled) {
                Some(dump) if self.ask() => dump,
                _ => return,
            },
        };
        if dump.cause() != Cause::Driver {
            write(event.clone(), GpuDump { is_awaited: true, ..dump.clone() });
        }
        let facts = self.read_when_written();
        let Some(file) = self.new_file().or_else(|| self.dumps.files().next()) else { return };
        match facts {
            Ok(facts) if contexts::any_is_live(&facts.contexts) => dump.launches = facts.launches,
            // Ranks may share the user's file, and this process may be sound.
            Ok(_) if dump.cause() == Cause::Driver && !self.dumps.owns(file) && !self.has_failed.load(SeqCst) => {
                return self.old_file.store(changed_at(file).unwrap_or(0), SeqCst);
            }
            Ok(_) => dump.problem = "is of another process".into(),
            Err(problem) => dump.problem = problem,
        }
        for launch in &mut dump.launches {
            launch.graph = grid_ids::graph_of(launch);
            launch.source.iter_mut().for_each(|frame| frame.fingerprint = writer::fingerprint(&frame.file));
        }
        dump.path = if self.dumps.owns(file) { String::new() } else { file.to_string_lossy().into_owned() };
        self.usual_error.store(dump.launches.first().and_then(usual_error).unwrap_or(0), SeqCst);
        write(event, dump);
        sys::pause(TIME_TO_TIDY);
        self.has_read.store(true, SeqCst);
        if self.dumps.owns(file) {
            _ = fs::remove_file(file);
        }
    }

    fn reason_to_ask(&self, stalled: Option<Duration>) -> Option<GpuDump> {
        if let Some(stalled) = stalled.filter(|&stalled| self.hang_after.is_some_and(|limit| stalled >= limit)) {
            let stalled_nanoseconds = stalled.as_nanos() as u64;
            return Some(GpuDump { cause: Cause::Stall.into(), stalled_nanoseconds, ..GpuDump::default() });
        }
        let signal =
            Some(self.dying_of.load(SeqCst)).filter(|&signal| signal != 0).or_else(|| self.signal_that_is_held_up())?;
        Some(GpuDump { cause: Cause::Signal.into(), signal, ..GpuDump::default() })
    }

    /// Python runs its handler only once the call that it is in has returned.
    fn signal_that_is_held_up(&self) -> Option<i32> {
        let (signal, came) = (self.handled_signal.0.load(SeqCst), self.handled_signal.1.load(SeqCst));
        let waits = |api| ["Synchronize", "Memcpy", "Launch"].iter().any(|word| str::contains(api, word));
        let calls = record::calls_in_flight().filter(|call| intern::text_of(call.api).is_some_and(waits));
        let Some(start) = calls.map(|call| call.start).filter(|&start| start < came).min() else {
            if came != 0 {
                self.handled_signal.1.store(0, SeqCst);
                self.handled_signal.0.store(0, SeqCst);
            }
            return None;
        };
        let now = sys::now();
        let is_unusual = (now - start) / TIMES_THE_LONGEST_WAIT >= self.longest_wait.load(SeqCst);
        (now - came >= GRACE_NANOSECONDS && is_unusual).then_some(signal)
    }

    /// The driver makes the pipe with the first context.
    fn ask(&self) -> bool {
        let open = |pipe| OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(pipe).ok();
        let pipe = self.dumps.pipe().and_then(open);
        let pipe = pipe.filter(|pipe| pipe.metadata().is_ok_and(|it| it.file_type().is_fifo()));
        pipe.is_some_and(|mut pipe| pipe.write_all(b"1").is_ok())
    }

    /// The error is as in `GpuDump::problem`.
    fn read_when_written(&self) -> Result<Facts, String> {
        let (mut length, mut deadline) = (None, Instant::now() + TIME_TO_BEGIN);
        loop {
            let is_final = Instant::now() >= deadline;
            match self.new_file().map(|file| core_dump::read(file, may_decode)) {
                Some(Err(Problem::Cut | Problem::Compressed)) | None if !is_final => sys::pause(POLL),
                Some(facts) => return facts.map_err(|problem| problem.to_string()),
                None => return Err("was not written".into()),
            }
            let now_long = self.new_file().and_then(|file| fs::metadata(file).ok()).map(|file| file.len());
            if std::mem::replace(&mut length, now_long) != now_long {
                deadline = Instant::now() + TIME_TO_GROW;
            }
        }
    }
}

fn write(event: Event, dump: GpuDump) {
    record::with_recorder(|thread| thread.push(Event { kind: Some(Kind::GpuDump(Box::new(dump))), ..event }));
    writer::flush();
}

/// With dumps on, driver 580 reports an assertion as a failed launch, and a trap as one error or another.
fn usual_error(launch: &DumpedLaunch) -> Option<CuResult> {
    const ASSERTION_EXCEPTION: u32 = 12;
    const ASSERT: CuResult = 710;
    const LAUNCH_FAILED: CuResult = 719;
    (launch.exception == ASSERTION_EXCEPTION).then_some(ASSERT).or(launch.trapped.then_some(LAUNCH_FAILED))
}

/// NVIDIA's licence forbids looking at the code of its libraries, which have no line tables.
fn may_decode(kernel: &str, has_line_table: bool) -> bool {
    !vendor::owns_kernel(kernel) && (has_line_table || code::was_kept(kernel))
}
