//! Keeps the recorder's own questions out of the log callbacks that the program registers.
//!
//! The only way to count a kernel's parameters is to ask for one too many, and the driver logs that as an error.

use std::ffi::c_void;

use super::abi::{CuResult, NOT_FOUND, Opaque, Out, SUCCESS};
use super::call::Call;
use super::init;
use super::library::{self, LogCallback};
use crate::record;

struct Listener {
    callback: LogCallback,
    data: Opaque,
}

pub fn register(call: Call, callback: Option<LogCallback>, data: Opaque, handle: Out) -> CuResult {
    init::driver_used();
    let Some(callback) = callback else { return call.unrecorded() };
    // Never freed: another thread may be inside the callback when the program unregisters it.
    let listener = Box::into_raw(Box::new(Listener { callback, data }));
    let mut registered = 0;
    match library::register_log(forward, listener as usize, &mut registered) {
        Ok(()) => {
            handle.inspect(|handle| handle.set(registered));
            SUCCESS
        }
        Err(NOT_FOUND) => call.unrecorded(),
        Err(error) => error,
    }
}

extern "C" fn forward(listener: *mut c_void, level: u32, message: *const u8, length: usize) {
    // SAFETY: the driver passes back the pointer that `register` leaked.
    let listener = unsafe { &*listener.cast::<Listener>() };
    if !record::is_inside() {
        (listener.callback)(listener.data, level, message, length);
    }
}
