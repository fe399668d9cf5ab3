//! Gives a thread a table of file descriptors of its own.
//!
//! Its files then take no number that the program expects, survive the program's `close` and `dup2`, and can be opened
//! when the program has used up its own table.

use std::ffi::c_uint;

use super::thread_local;

/// Leaves the calling thread with none of the program's files. It does nothing where the kernel lacks `close_range`
/// (before 5.9) and a sandbox forbids `unshare`.
pub fn unshare() {
    // SAFETY: only this thread's own copies are closed, and it uses no descriptor that it had before.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, libc::CLOSE_RANGE_UNSHARE) != 0 && !unshare_and_close()
        {
            return;
        }
        // A stray write to a standard stream must not land in one of our files.
        for _ in 0..=libc::STDERR_FILENO {
            libc::syscall(libc::SYS_openat, libc::AT_FDCWD, c"/".as_ptr(), libc::O_PATH);
        }
    }
    thread_local::get().has_own_descriptors.set(true);
}

/// A copy that stayed open would keep a pipe or a socket from ending when the program closes it.
///
/// # Safety
/// The thread uses no descriptor that it had before.
unsafe fn unshare_and_close() -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let unshared = table_size().is_some() && libc::unshare(libc::CLONE_FILES) == 0;
        if unshared {
            let size = table_size().unwrap_or_else(|| libc::getdtablesize().unsigned_abs());
            (0..size).for_each(|descriptor| _ = libc::syscall(libc::SYS_close, descriptor));
        }
        unshared
    }
}

fn table_size() -> Option<u32> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("FDSize:"))?.trim().parse().ok()
}

pub fn are_own() -> bool {
    thread_local::get().has_own_descriptors.get()
}

/// Whether this thread can open no more files.
pub fn are_used_up() -> bool {
    std::fs::File::open("/").is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE))
}
