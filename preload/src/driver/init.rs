//! What happens once, when a process starts to use the driver.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use graphwatch_protos::trace::DriverLog;
use graphwatch_protos::trace::event::Kind;

use super::library;
use crate::record::{self, Stacks};
use crate::{callouts, writer};

static USED: AtomicBool = AtomicBool::new(false);
static INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Before each call that may be recorded.
#[inline]
pub fn driver_used() {
    if !USED.load(Ordering::Relaxed) && !record::is_inside() {
        first_use();
    }
}

#[cold]
fn first_use() {
    record::contain(|| {
        // Every thread that gets here binds for itself: waiting for another could deadlock on the loader's lock.
        library::bind();
        if !USED.swap(true, Ordering::AcqRel) {
            record::choose_usual_stacks();
            writer::start();
            callouts::first_driver_use();
        }
    });
}

/// After each `cuInit` that succeeds.
pub fn driver_initialized() {
    if record::is_inside() || INITIALIZED.swap(true, Ordering::AcqRel) {
        return;
    }
    record::enter(|_| {
        let (mut version, mut count) = (0, 0);
        _ = library::driver_version(&mut version);
        _ = library::device_count(&mut count);
        writer::describe_driver(version, (0..count).map(device_name).collect());
        // Drivers before CUDA 12.9 have no log.
        _ = library::register_log(logged, 0, &mut 0);
    });
    record::contain(callouts::after_init);
}

fn device_name(device: i32) -> String {
    let mut name = [0; _];
    let length = name.len() as i32 - 1;
    _ = library::device_name(&mut name, length, device);
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// The recorder asks its own questions inside [`record::enter`], so what they make the driver log is left out.
extern "C" fn logged(_data: *mut c_void, _level: u32, message: *const u8, length: usize) {
    if message.is_null() {
        return;
    }
    record::enter(|thread| {
        // SAFETY: the driver passes the message's length.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(message, length) });
        let message = text.split('\0').next().unwrap_or_default().trim_end().to_owned();
        thread.record(Kind::DriverLog(DriverLog { message }), Stacks::Usual);
    });
}

pub fn forget_parent() {
    USED.store(false, Ordering::Relaxed);
}

pub fn is_initialized() -> bool {
    INITIALIZED.load(Ordering::Relaxed)
}
