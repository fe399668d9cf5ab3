//! C strings and arrays of them, as the program passes them to the C library.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// An `argv` or an `envp`. Null counts as empty. As a hook's parameter, it is valid by the C function's contract.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Strings<'a>(*const *const c_char, PhantomData<&'a CStr>);

impl<'a> Strings<'a> {
    /// # Safety
    /// `array` is null, or it ends in a null pointer and the others are C strings that live for `'a`.
    pub unsafe fn new(array: *const *const c_char) -> Self {
        Self(array, PhantomData)
    }

    pub fn as_ptr(self) -> *const *const c_char {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = &'a CStr> + Clone {
        // SAFETY: the promise made to `new`. The walk stops at the null pointer.
        (0..).map_while(move |index| unsafe { if self.0.is_null() { None } else { string(*self.0.add(index)) } })
    }
}

/// Lends the process's environment. As with `getenv`, no other thread may be changing it.
pub fn with_environment<R>(read: impl FnOnce(Strings) -> R) -> R {
    // SAFETY: the C library keeps such an array there.
    read(unsafe { Strings::new(environ) })
}

/// # Safety
/// No other thread uses the environment. `entries` ends in a null pointer, and the others are leaked C strings.
pub unsafe fn set_environment(entries: &'static [*const c_char]) {
    // SAFETY: the caller's promise.
    unsafe { environ = entries.as_ptr() };
}

/// # Safety
/// `pointer` is null, or a C string that lives for `'a`.
pub unsafe fn string<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
