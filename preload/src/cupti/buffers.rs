//! Lends CUPTI its buffers, and turns the ones that it hands back into events.

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{GpuLost, GpuWork};

use super::api::Cupti;
use super::records::{self, Record};
use super::session;
use crate::record::{self, Stacks, Thread, intern};
use crate::sys;

/// Buffers come from `malloc`, in case one is handed to the program's profiler, which takes over from us.
pub unsafe extern "C" fn request(buffer: *mut *mut u8, size: *mut usize, record_limit: *mut usize) {
    let bytes = session::running().map_or(0, |session| session.mode.buffer_bytes());
    // SAFETY: CUPTI passes three places to write to. A null buffer declines the request.
    unsafe {
        *buffer = if bytes == 0 { ptr::null_mut() } else { libc::malloc(bytes).cast() };
        *size = if (*buffer).is_null() { 0 } else { bytes };
        *record_limit = 0;
    }
}

pub unsafe extern "C" fn complete(_context: *mut c_void, _stream: u32, buffer: *mut u8, _size: usize, filled: usize) {
    if let Some(session) = session::started()
        && !buffer.is_null()
    {
        // SAFETY: CUPTI has filled this much of a buffer from `request`, and is done with it.
        let bytes = unsafe { slice::from_raw_parts(buffer, filled) };
        let deliver = |thread: &mut Thread| record_all(thread, &session.cupti, bytes);
        // A flush hands buffers back on a thread that is already inside the recorder.
        if record::is_inside() {
            record::with_fresh_recorder(deliver);
        } else {
            record::with_recorder(deliver);
        }
    }
    // SAFETY: it came from `malloc`, or is null.
    unsafe { libc::free(buffer.cast()) };
}

fn record_all(thread: &mut Thread, cupti: &Cupti, buffer: &[u8]) {
    let Some(offset) = clock_offset(cupti) else { return };
    for record in cupti.records(buffer).filter_map(|bytes| records::read(bytes, offset)) {
        let kind = match record {
            Record::Call(call) => Kind::GpuCall(call),
            Record::Work { work, name: 0 } => Kind::GpuWork(work),
            Record::Work { work, name } => {
                // SAFETY: a kernel's name is a C string that CUPTI keeps for as long as it is attached.
                let name = unsafe { CStr::from_ptr(name as *const c_char) };
                Kind::GpuWork(GpuWork { name: intern::text(&name.to_string_lossy()), ..work })
            }
        };
        thread.record(kind, Stacks::None);
    }
    let records = cupti.take_dropped() as u64;
    if records > 0 {
        thread.record(Kind::GpuLost(GpuLost { records }), Stacks::None);
    }
}

/// What to add to CUPTI's time to get ours. CUPTI would take our clock instead, but could not be made to give it back.
fn clock_offset(cupti: &Cupti) -> Option<u64> {
    let readings = (0..3).filter_map(|_| {
        let (before, theirs, after) = (sys::now(), cupti.now()?, sys::now());
        Some((after - before, before.midpoint(after).wrapping_sub(theirs)))
    });
    readings.min().map(|(_uncertainty, offset)| offset)
}
