//! This process's one turn with CUPTI: it starts at most once, and once stopped stays stopped.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::api::Cupti;
use super::{buffers, locate, report};
use crate::record;
use crate::settings::{self, GpuMode};
use crate::sys;

/// A GPU that has hung can make CUPTI hang too.
const EXIT_FLUSH_SECONDS: i64 = 3;

pub struct Session {
    pub cupti: Cupti,
    pub mode: GpuMode,
}

static SESSION: OnceLock<Session> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);
/// Whether it is too late to start. Held while CUPTI is turned on or off.
static SETTLED: Mutex<bool> = Mutex::new(false);
/// The process that took the lock. In a child of its `fork` the lock may be stuck, and CUPTI has no threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// The session, even after it has stopped.
pub fn started() -> Option<&'static Session> {
    SESSION.get()
}

pub fn running() -> Option<&'static Session> {
    started().filter(|_| RUNNING.load(Ordering::Acquire))
}

fn lock() -> Option<MutexGuard<'static, bool>> {
    let pid = std::process::id();
    let owner = OWNER.compare_exchange(0, pid, Ordering::AcqRel, Ordering::Acquire).err().unwrap_or(pid);
    (owner == pid).then(|| SETTLED.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn start(mode: GpuMode) {
    if lock().is_none_or(|settled| *settled) {
        return;
    }
    // Not under the lock: a thread that holds the loader's own lock may be waiting for ours.
    let loaded = unrecorded(load);
    let Some(mut settled) = lock().filter(|settled| !**settled) else { return };
    *settled = true;
    let outcome = loaded.and_then(|loaded| {
        unrecorded(|| {
            let (cupti, release) = loaded?;
            let turned_on = turn_on(SESSION.get_or_init(|| Session { cupti, mode }));
            turned_on.map_err(|error| format!("CUPTI {release} would not start: {error}"))?;
            Ok(format!("{}, CUPTI {release}", mode.name()))
        })
    });
    if let Some(outcome) = outcome {
        report(outcome);
    }
}

fn load() -> Result<(Cupti, String), String> {
    if let Some(variable) = settings::attached_tool() {
        return Err(format!("another tool is attached ({variable} is set)"));
    }
    let path = locate::find()?;
    Cupti::load(&path).map_err(|why| format!("{path} is not used: {why}"))
}

fn turn_on(session: &Session) -> Result<(), String> {
    let Session { cupti, mode } = session;
    cupti.register(buffers::request, buffers::complete)?;
    RUNNING.store(true, Ordering::Release);
    mode.kinds().iter().try_for_each(|&kind| cupti.set_kind(kind, true)).inspect_err(|_| turn_off(session))?;
    cupti.set_calls(mode.calls(), true);
    // SAFETY: the library is never unloaded. Being later than CUPTI's and the driver's handlers, it runs before them.
    unsafe { libc::atexit(flush_at_exit) };
    Ok(())
}

fn turn_off(Session { cupti, mode }: &Session) {
    cupti.set_calls(mode.calls(), false);
    for &kind in mode.kinds() {
        let _ = cupti.set_kind(kind, false);
    }
    RUNNING.store(false, Ordering::Release);
    cupti.flush();
}

/// Leaves CUPTI to the program for good.
pub fn step_aside(reason: &str) {
    let Some(mut settled) = lock() else { return };
    let never_started = !std::mem::replace(&mut *settled, true);
    let session = running();
    if let Some(session) = session {
        unrecorded(|| turn_off(session));
    }
    if never_started || session.is_some() {
        report(Err(reason.into()));
    }
}

extern "C" fn flush_at_exit() {
    extern "C" fn flush(_: *mut c_void) -> *mut c_void {
        let _not_stepping_aside = lock();
        running().and_then(|session| unrecorded(|| session.cupti.flush()));
        ptr::null_mut()
    }
    if running().is_none() || OWNER.load(Ordering::Acquire) != std::process::id() {
        return;
    }
    let (mut thread, mut deadline) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each pointer is to a local, or null. `std::thread` needs thread-locals that are gone by now.
    sys::catch_panic(|| unsafe {
        if libc::pthread_create(&mut thread, ptr::null(), flush, ptr::null_mut()) == 0 {
            libc::clock_gettime(libc::CLOCK_REALTIME, &mut deadline);
            deadline.tv_sec += EXIT_FLUSH_SECONDS;
            libc::pthread_timedjoin_np(thread, ptr::null_mut(), &deadline);
        }
    });
}

/// The driver calls that CUPTI makes in `body` are not the program's. It runs even when recording has stopped.
fn unrecorded<R>(body: impl FnOnce() -> R) -> Option<R> {
    if record::is_inside() || sys::has_panicked() { sys::catch_panic(body) } else { record::with_recorder(|_| body()) }
}
