//! Says in the trace that the program made a call whose effects are not recorded.
//!
//! The table of hooks names the known ones. A version of a hooked call that is newer than the table has no known
//! signature, so it is handed out behind a stub that only notices the call and jumps on.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::interpose::{Entry, jump_through};
use crate::record;

struct Unknown {
    real: usize,
    name: String,
    noticed: AtomicBool,
}

macro_rules! stubs {
    ($($slot:literal)*) => { [$(stub::<$slot>),*] };
}
const STUBS: [unsafe extern "C" fn(); 24] = stubs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
static UNKNOWN: [OnceLock<Unknown>; STUBS.len()] = [const { OnceLock::new() }; _];

/// Records it once for each `noticed`.
pub fn notice(name: &str, noticed: &AtomicBool) {
    if !noticed.load(Relaxed) && !record::is_inside() && !noticed.swap(true, Relaxed) {
        let detail = "the program made this call, and what it does to memory, order or graphs is not recorded";
        record::capability(&format!("call:{name}"), false, detail);
    }
}

/// With no stub left, the function goes unnoticed.
pub fn stub_for(name: &CStr, real: usize) -> usize {
    let new = || Unknown { real, name: name.to_string_lossy().into_owned(), noticed: AtomicBool::new(false) };
    UNKNOWN.iter().position(|slot| slot.get_or_init(new).real == real).map_or(real, |slot| STUBS[slot] as usize)
}

#[unsafe(naked)]
unsafe extern "C" fn stub<const SLOT: usize>() {
    jump_through!(choose::<SLOT>)
}

extern "C" fn choose<const SLOT: usize>(_: &Entry) -> usize {
    let unknown = UNKNOWN[SLOT].wait();
    crate::sys::if_recording(|| notice(&unknown.name, &unknown.noticed));
    unknown.real
}
