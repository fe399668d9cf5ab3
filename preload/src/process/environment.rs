//! What a process tree shares through its environment: the run's identity, and where the trace goes.
//!
//! The first process of a tree settles both, so that neither depends on who reaches CUDA first or on a later `chdir`.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::identity;
use super::next::Strings;

const RUN: &str = "GRAPHWATCH_RUN";
const OUTPUT: &str = "GRAPHWATCH_OUTPUT";
const DEFAULT_OUTPUT: &[u8] = b"trace.pb";
/// torchrun's comes first: under Slurm, one task starts several of its ranks.
const RANKS: &[&str] =
    &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"];

const NO_RANK: u64 = u64::MAX;

static RANK: AtomicU64 = AtomicU64::new(NO_RANK);

unsafe extern "C" {
    static mut environ: Strings;
}

pub struct Run {
    pub id: u64,
    /// Where the tree started. `srun` and `mpirun` carry the environment to other hosts.
    pub host: String,
}

pub fn run() -> &'static Run {
    static THIS_RUN: OnceLock<Run> = OnceLock::new();
    THIS_RUN.get_or_init(|| {
        let inherited = text(RUN).unwrap_or_default();
        let (id, host) = inherited.split_once('@').map_or((inherited, None), |(id, host)| (id, Some(host)));
        Run {
            id: u64::from_str_radix(id, 16).unwrap_or_else(|_| identity::unique_number()),
            host: host.map_or_else(identity::host, str::to_owned),
        }
    })
}

/// The trace's absolute path, with `%h`, `%p` and `%r` still in it.
pub fn output_template() -> &'static [u8] {
    static TEMPLATE: OnceLock<Vec<u8>> = OnceLock::new();
    TEMPLATE.get_or_init(|| {
        let given = value(current(), OUTPUT).filter(|path| !path.is_empty()).unwrap_or(DEFAULT_OUTPUT);
        match std::env::current_dir() {
            Ok(directory) if !given.starts_with(b"/") => {
                let parts: Vec<_> = directory.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
                [&parts.join(&b"%%"[..]), &b"/"[..], given].concat()
            }
            _ => given.to_vec(),
        }
    })
}

pub fn rank() -> Option<u32> {
    RANK.load(Relaxed).try_into().ok()
}

pub(super) fn temporary_folder() -> Option<&'static str> {
    static FOLDER: OnceLock<Option<String>> = OnceLock::new();
    FOLDER.get_or_init(|| text("TMPDIR").filter(|folder| !folder.is_empty()).map(str::to_owned)).as_deref()
}

/// Our own thread and handlers must not read the environment, which the program may be changing. Only the rank is read
/// anew each time: workers often set it themselves.
pub(super) fn read_settings() {
    let rank = RANKS.iter().find_map(|name| text(name)?.parse::<u32>().ok());
    RANK.store(rank.map_or(NO_RANK, u64::from), Relaxed);
    let _ = (run(), output_template(), temporary_folder(), preloaded_name());
}

/// The name under which `LD_PRELOAD` lists this library, if that is how it was loaded.
fn preloaded_name() -> Option<&'static [u8]> {
    static NAME: OnceLock<Option<&[u8]>> = OnceLock::new();
    *NAME.get_or_init(|| {
        // SAFETY: `dladdr` fills the record, whose name lives as long as this library.
        let path = unsafe {
            let mut library = std::mem::zeroed();
            (libc::dladdr(preloaded_name as *const _, &mut library) != 0).then(|| CStr::from_ptr(library.dli_fname))?
        };
        Some(file_name(path.to_bytes())).filter(|name| preloads(current(), name))
    })
}

fn preloads(environment: Strings, name: &[u8]) -> bool {
    let list = value(environment, "LD_PRELOAD").unwrap_or_default();
    list.split(|byte| b": ".contains(byte)).any(|path| file_name(path) == name)
}

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Whether a program started with `environment` will run without this library.
pub(super) fn drops_library(environment: Strings) -> bool {
    preloaded_name().is_some_and(|name| !preloads(environment, name))
}

/// Passes the settings on to this process's descendants.
pub(super) fn adopt() {
    read_settings();
    set(RUN, format!("{:016x}@{}", run().id, run().host).as_bytes());
    set(OUTPUT, output_template());
}

/// Not `setenv`: shells define their own, which does not work this early.
fn set(name: &str, new: &[u8]) {
    if value(current(), name) == Some(new) {
        return;
    }
    let Ok(entry) = CString::new([name.as_bytes(), b"=", new].concat()) else { return };
    let others = strings(current()).filter(|entry| value_in(entry.to_bytes(), name).is_none());
    let entries: Vec<_> = others.map(CStr::as_ptr).chain([entry.into_raw().cast_const(), std::ptr::null()]).collect();
    // SAFETY: `main` has not started. The array and its strings are never freed.
    unsafe { environ = entries.leak().as_ptr() };
}

pub(super) fn current() -> Strings {
    // SAFETY: a plain read of libc's variable.
    unsafe { environ }
}

/// The strings of an `argv` or `envp` that libc or its caller vouches for. Null counts as empty.
pub(super) fn strings<'a>(array: Strings) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: the array ends in a null pointer, and the others are C strings.
    (0..).map_while(move |index| unsafe { string(if array.is_null() { std::ptr::null() } else { *array.add(index) }) })
}

/// # Safety
/// `pointer` is null, or a C string that lives for `'a`.
pub(super) unsafe fn string<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's contract.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

fn value_in<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

fn value<'a>(environment: Strings, name: &str) -> Option<&'a [u8]> {
    strings(environment).find_map(|entry| value_in(entry.to_bytes(), name))
}

fn text(name: &str) -> Option<&'static str> {
    str::from_utf8(value(current(), name)?).ok()
}
