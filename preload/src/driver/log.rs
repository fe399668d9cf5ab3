//! The driver's own log, from CUDA 12.9 on.
//!
//! The recorder learns a kernel's parameters by asking until the driver refuses, and the driver logs the refusal. It
//! asks inside [`record::with_recorder`], which is how those lines are kept from the trace and from the program's callbacks.

use graphwatch_protos::trace::DriverLog;
use graphwatch_protos::trace::event::Kind;

use super::abi::{CuResult, NOT_FOUND, Out, SUCCESS};
use super::library::{self, LogCallback};
use crate::record::{self, Stacks};
use crate::sys;

pub fn start_recording() {
    _ = library::register_log(logged, 0, Some(&Default::default()));
}

extern "C" fn logged(_data: usize, _level: u32, message: *const u8, length: usize) {
    if message.is_null() {
        return;
    }
    record::with_recorder(|thread| {
        // SAFETY: the driver passes the message's length.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(message, length) });
        let message = text.split('\0').next().unwrap_or_default().trim_end().to_owned();
        thread.record(Kind::DriverLog(DriverLog { message }), Stacks::Usual);
    });
}

/// `None` when the driver's function is not known.
pub fn register_for_program(callback: LogCallback, data: usize, handle: Out) -> Option<CuResult> {
    sys::if_recording(library::bind);
    // Leaked: a line may still be on its way when the callback is unregistered.
    let target = Box::into_raw(Box::new((callback, data)));
    Some(library::register_log(pass_on, target as usize, handle).err().unwrap_or(SUCCESS)).filter(|&it| it != NOT_FOUND)
}

extern "C" fn pass_on(target: usize, level: u32, message: *const u8, length: usize) {
    if !record::is_inside() {
        // SAFETY: `register_for_program` leaked it.
        let (callback, data) = unsafe { *(target as *const (LogCallback, usize)) };
        callback(data, level, message, length);
    }
}
