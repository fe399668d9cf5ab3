//! Finds or makes the file that this run appends to. A file belongs to the run that wrote its first frame.
//!
//! Nothing is ever truncated or replaced: a finished run's trace is renamed, and a live one's is left alone.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use graphwatch_protos::frame::{HEADER_BYTES, Header};
use graphwatch_protos::previous_part;

use super::names;
use crate::identity::{self, environment};
use crate::sys::pause;

/// Locked by one process at a time, from finding the file empty or another run's until it has settled that.
const DECIDING_BYTE: i64 = i64::MAX - 2;
/// Share-locked by every process that records to the file.
const ALIVE_BYTE: i64 = i64::MAX - 1;
const DECISION_MILLISECONDS: usize = 1000;
/// How often the name may be found to have changed hands.
const ATTEMPTS: usize = 8;

pub struct TraceFile {
    file: File,
    path: PathBuf,
    when_opened: Metadata,
    deciding: bool,
}

/// A mapping of the file, which holds its lock without a descriptor.
pub(super) struct Alive(usize);

impl Drop for Alive {
    fn drop(&mut self) {
        // SAFETY: our own mapping, which nothing refers to.
        unsafe { libc::munmap(self.0 as *mut _, 1) };
    }
}

enum Claim {
    Ours(Box<TraceFile>),
    Taken,
    Changed,
}

impl TraceFile {
    /// This run's trace, if some process has begun it.
    pub fn open_if_begun() -> Option<Self> {
        Self::find(&names::wanted())
    }

    /// The caller should append at once: until then, other processes wait to learn whose a new file is.
    pub fn open() -> io::Result<Self> {
        Self::open_as(&names::wanted())
    }

    pub(super) fn open_as(wanted: &Path) -> io::Result<Self> {
        let mut path = wanted.to_owned();
        for _ in 0..ATTEMPTS {
            if let Some(trace) = Self::find(wanted) {
                return Ok(trace);
            }
            match Self::claim(&path)? {
                Claim::Ours(trace) => return Ok(*trace),
                Claim::Taken => path = names::diverted(wanted, environment::run().id),
                Claim::Changed => {}
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// `None` when the file has been moved or deleted.
    pub(super) fn reopen(path: &Path, inode: u64) -> Option<Self> {
        Self::at(path, false).ok().filter(|trace| trace.inode() == inode)
    }

    fn find(wanted: &Path) -> Option<Self> {
        let run = environment::run().id;
        [&names::diverted(wanted, run), &names::retired(wanted, run), wanted]
            .into_iter()
            .filter(|path| path.is_file())
            .find_map(|path| Self::at(path, false).ok().filter(|trace| trace.owner() == Some(run)))
    }

    fn at(path: &Path, create: bool) -> io::Result<Self> {
        // Opening a pipe for reading too would make us its reader, and waiting for its reader could take for ever.
        let readable = fs::metadata(path).map_or(true, |file| file.is_file());
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let file = OpenOptions::new().read(readable).append(true).create(create).custom_flags(flags).open(path)?;
        Ok(Self { when_opened: file.metadata()?, file, path: path.to_owned(), deciding: false })
    }

    fn claim(path: &Path) -> io::Result<Claim> {
        let mut trace = Box::new(Self::at(path, true)?);
        if !trace.is_regular() {
            return Ok(Claim::Ours(trace));
        }
        trace.deciding = true;
        for _ in 0..DECISION_MILLISECONDS {
            if trace.try_lock(DECIDING_BYTE, libc::F_WRLCK) {
                break;
            }
            pause(Duration::from_millis(1));
        }
        if !trace.has_its_name() {
            return Ok(Claim::Changed);
        }
        Ok(match trace.owner() {
            None if trace.is_new() => Claim::Ours(trace),
            Some(run) if run == environment::run().id => Claim::Ours(trace),
            Some(run) if trace.is_from_earlier_run() => {
                Self::retire(path, run).map_or(Claim::Taken, |()| Claim::Changed)
            }
            _ => Claim::Taken,
        })
    }

    /// Keeps later runs from taking the name, for as long as the result lives.
    pub(super) fn show_run_alive(&self) -> Option<Alive> {
        (self.is_regular() && self.try_lock(ALIVE_BYTE, libc::F_RDLCK)).then_some(())?;
        let (nowhere, descriptor) = (std::ptr::null_mut(), self.file.as_raw_fd());
        // SAFETY: a fresh mapping that cannot be touched.
        let mapping = unsafe { libc::mmap(nowhere, 1, libc::PROT_NONE, libc::MAP_PRIVATE, descriptor, 0) };
        if mapping == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: our own mapping. In a fork's child it would keep a part that the size cap has deleted on the disk.
        unsafe { libc::madvise(mapping, 1, libc::MADV_DONTFORK) };
        Some(Alive(mapping as usize))
    }

    /// Of several processes that find the file full, one renames it.
    pub(super) fn roll_at(mut self, bytes: u64) {
        self.deciding = self.is_regular() && self.when_opened.len() >= bytes;
        if self.deciding && self.try_lock(DECIDING_BYTE, libc::F_WRLCK) && self.has_its_name() {
            _ = fs::rename(&self.path, previous_part(&self.path));
        }
    }

    fn has_its_name(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|named| named.ino() == self.inode())
    }

    /// Renames a finished run's trace, with any previous part.
    fn retire(path: &Path, run: u64) -> io::Result<()> {
        let retired = names::retired(path, run);
        if Self::at(&previous_part(path), false).is_ok_and(|part| part.owner() == Some(run)) {
            fs::rename(previous_part(path), previous_part(&retired))?;
        }
        fs::rename(path, retired)
    }

    /// One that was written to after this program began belongs to a sibling, such as another task of one `srun`.
    fn is_from_earlier_run(&self) -> bool {
        self.file.metadata().and_then(|file| file.modified()).is_ok_and(|time| time < identity::start_time())
            && self.try_lock(ALIVE_BYTE, libc::F_WRLCK)
    }

    fn owner(&self) -> Option<u64> {
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact_at(&mut header, 0).ok()?;
        Some(Header::parse(&header).ok()?.origin.run)
    }

    /// False only when someone else holds the lock. Without locks an idle run may lose its name, but nothing else:
    /// it finds its file under the new one.
    fn try_lock(&self, byte: i64, kind: libc::c_int) -> bool {
        let range = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte, l_len: 1, l_pid: 0 };
        // SAFETY: our descriptor, and a valid record.
        let locked = unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLK, &range) } == 0;
        locked || !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EAGAIN | libc::EACCES))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where files that go with this run's crashes are kept.
    pub fn folder_for_crashes(&self) -> PathBuf {
        names::crashes(&self.path, environment::run().id)
    }

    /// Not a device or a pipe.
    pub fn is_regular(&self) -> bool {
        self.when_opened.is_file()
    }

    pub(super) fn inode(&self) -> u64 {
        self.when_opened.ino()
    }

    pub(super) fn is_new(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == 0)
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// One `write` keeps the frame in one piece among those of other processes.
    pub fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let written = match may_grow_to(self.file.metadata()?.len() + frame.len() as u64) {
            true => self.file.write(frame),
            false => Err(io::ErrorKind::FileTooLarge.into()),
        };
        self.stop_deciding();
        if written? == frame.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    /// Closing does not release the lock while a mapping or a fork's child still has the file.
    fn stop_deciding(&mut self) {
        if std::mem::take(&mut self.deciding) {
            self.try_lock(DECIDING_BYTE, libc::F_UNLCK);
        }
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        self.stop_deciding();
    }
}

/// Writing past `ulimit -f` would kill the program with SIGXFSZ.
pub fn may_grow_to(bytes: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: a valid pointer.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    bytes <= limit.rlim_cur
}
