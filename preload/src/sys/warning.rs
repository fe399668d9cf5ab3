//! The library's few lines on standard error.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::descriptors;

/// Only ever tried, since its holder may have crashed.
static DEFERRED: Mutex<String> = Mutex::new(String::new());
static ANY_DEFERRED: AtomicBool = AtomicBool::new(false);

/// A thread with descriptors of its own has no standard error, so it leaves the line to one of the program's.
pub fn warn(message: &str) {
    let line = format!("graphwatch: {message}\n");
    if !descriptors::are_own() {
        print(&line);
    } else if let Ok(mut deferred) = DEFERRED.try_lock() {
        deferred.push_str(&line);
        ANY_DEFERRED.store(true, Ordering::Release);
    }
}

pub fn print_deferred_warnings() {
    if ANY_DEFERRED.load(Ordering::Acquire)
        && !descriptors::are_own()
        && let Ok(mut deferred) = DEFERRED.try_lock()
    {
        ANY_DEFERRED.store(false, Ordering::Relaxed);
        print(&std::mem::take(&mut *deferred));
    }
}

/// A bare system call takes none of the locks of `std`, and is no cancellation point.
fn print(text: &str) {
    // SAFETY: the buffer is valid for its length.
    unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, text.as_ptr(), text.len()) };
}
