//! The libc functions that our process and signal hooks hide: the next definition of each, in load order.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{FILE, pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, rusage, sighandler_t, siginfo_t, stack_t};

use super::{c_name, lookup};
use crate::sys::strings::Strings;

pub type ThreadMain = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

macro_rules! next_functions {
    ($(fn $name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        // `C-unwind`, because cancelling a thread unwinds out of some of them.
        $(pub fn $name() -> unsafe extern "C-unwind" fn($($parameter),*) -> $result {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            const NAME: &CStr = c_name(concat!(stringify!($name), "\0"));
            let address = resolve(&ADDRESS, NAME);
            // SAFETY: every glibc has the function, with this signature.
            unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($parameter),*) -> $result>(address) }
        })*

        /// `dlsym` is not safe where most of these are called. Only other libraries' constructors come earlier than this.
        pub fn resolve_all() {
            $($name();)*
        }
    };
}

fn resolve(cache: &AtomicUsize, name: &CStr) -> usize {
    if cache.load(Relaxed) == 0 {
        cache.store(lookup(libc::RTLD_NEXT, name).unwrap_or(0), Relaxed);
    }
    cache.load(Relaxed)
}

next_functions! {
    fn sigaction(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    fn signal(c_int, sighandler_t) -> sighandler_t;
    fn bsd_signal(c_int, sighandler_t) -> sighandler_t;
    fn sysv_signal(c_int, sighandler_t) -> sighandler_t;
    fn __sysv_signal(c_int, sighandler_t) -> sighandler_t;
    fn sigset(c_int, sighandler_t) -> sighandler_t;
    fn sigaltstack(*const stack_t, *mut stack_t) -> c_int;
    fn pthread_create(*mut libc::pthread_t, *const libc::pthread_attr_t, ThreadMain, *mut c_void) -> c_int;
    fn dlclose(*mut c_void) -> c_int;

    fn execve(*const c_char, Strings, Strings) -> c_int;
    fn execvpe(*const c_char, Strings, Strings) -> c_int;
    fn execv(*const c_char, Strings) -> c_int;
    fn execvp(*const c_char, Strings) -> c_int;
    fn fexecve(c_int, Strings, Strings) -> c_int;
    fn _exit(c_int) -> !;
    fn quick_exit(c_int) -> !;

    fn posix_spawn(*mut pid_t, *const c_char, *const posix_spawn_file_actions_t, *const posix_spawnattr_t, Strings, Strings) -> c_int;
    fn posix_spawnp(*mut pid_t, *const c_char, *const posix_spawn_file_actions_t, *const posix_spawnattr_t, Strings, Strings) -> c_int;
    fn system(*const c_char) -> c_int;
    fn popen(*const c_char, *const c_char) -> *mut FILE;
    fn pclose(*mut FILE) -> c_int;

    fn wait(*mut c_int) -> pid_t;
    fn waitpid(pid_t, *mut c_int, c_int) -> pid_t;
    fn wait3(*mut c_int, c_int, *mut rusage) -> pid_t;
    fn wait4(pid_t, *mut c_int, c_int, *mut rusage) -> pid_t;
    fn waitid(libc::idtype_t, libc::id_t, *mut siginfo_t, c_int) -> c_int;
}
