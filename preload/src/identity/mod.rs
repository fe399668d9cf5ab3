//! Which process this is, which run it belongs to, and how it was started.

pub mod environment;
pub mod invocation;
pub mod masking;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crate::sys;
use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::ProcessInfo;

static PID: AtomicU32 = AtomicU32::new(0);
static INSTANCE: AtomicU64 = AtomicU64::new(0);
static START_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// Does nothing unless this is a new process: just started, or a fork's child.
pub fn begin() {
    if PID.load(Relaxed) != std::process::id() {
        INSTANCE.store(unique_number(), Relaxed);
        let _ = START_NANOSECONDS.compare_exchange(0, wall_time().as_nanos() as u64, Relaxed, Relaxed);
        PID.store(std::process::id(), Relaxed);
    }
}

/// Whether this is a vfork child, which must leave our state alone because it is its parent's.
pub fn is_vfork_child() -> bool {
    ![0, std::process::id()].contains(&PID.load(Relaxed))
}

/// In a vfork child, the parent's.
pub fn pid() -> u32 {
    PID.load(Relaxed)
}

pub fn origin() -> Origin {
    Origin { run: environment::run().id, process: INSTANCE.load(Relaxed) }
}

/// When this program started. A fork does not change it.
pub fn start_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(START_NANOSECONDS.load(Relaxed))
}

/// All that can be said without the driver.
pub fn info() -> ProcessInfo {
    let invocation = invocation::of_this_process();
    ProcessInfo {
        pid: pid(),
        parent_pid: std::os::unix::process::parent_id(),
        host: host(),
        command: invocation.command,
        rank: environment::rank(),
        monotonic_time: sys::now(),
        wall_time: wall_time().as_nanos() as u64,
        recorder_version: env!("CARGO_PKG_VERSION").to_owned(),
        working_directory: invocation.directory,
        ..ProcessInfo::default()
    }
}

pub fn host() -> String {
    let mut name = [0u8; 65];
    // SAFETY: the buffer is as long as stated.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The parent's pid, then its parent's, as far as `/proc` shows them.
pub fn ancestors() -> Vec<u32> {
    const MOST: usize = 32;
    let parent_of = |pid: &u32| {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
        .take_while(|&pid| pid > 0)
        .take(MOST)
        .collect()
}

fn wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Differs between processes, on this host or another. `getrandom` is avoided because sandboxes may forbid it.
fn unique_number() -> u64 {
    use std::hash::{Hash, Hasher};
    // SAFETY: the kernel gives each exec 16 random bytes there.
    let random = unsafe { (libc::getauxval(libc::AT_RANDOM) as *const [u8; 16]).as_ref() };
    let mut hasher = std::hash::DefaultHasher::new();
    // They also seed the stack protector, so only four of them go into a number that gets shared.
    (random.map(|bytes| &bytes[..4]), std::process::id(), wall_time(), sys::now()).hash(&mut hasher);
    hasher.finish()
}
