//! Notices that the program starts a profiler of its own, which CUPTI can serve only if we leave first.

use std::ffi::CStr;

use super::session;
use crate::interpose::{Entry, Foreign, definition_for, jump_hook};
use crate::sys;

const CUPTI_ERROR_NOT_INITIALIZED: u32 = 15;

/// Exports each function for programs that link to it, and lists it for those that look it up.
macro_rules! first_calls {
    ($($name:literal $c_name:literal)*) => {
        pub static FIRST_CALLS: &[Foreign] = &[$(Foreign { name: $c_name, wrap: |real| { notice($c_name); looked_up($c_name, real) } },)*];
        $(const _: () = {
            extern "C" fn choose(entry: &Entry) -> usize {
                forward($c_name, entry)
            }
            jump_hook!($name, choose);
        };)*
    };
}

// Whatever a profiler may call first that claims CUPTI or changes its settings.
first_calls! {
    "cuptiSubscribe" c"cuptiSubscribe"
    "cuptiSubscribe_v2" c"cuptiSubscribe_v2"
    "cuptiActivityRegisterCallbacks" c"cuptiActivityRegisterCallbacks"
    "cuptiActivityRegisterCallbacks_v2" c"cuptiActivityRegisterCallbacks_v2"
    "cuptiActivityRegisterTimestampCallback" c"cuptiActivityRegisterTimestampCallback"
    "cuptiActivitySetAttribute" c"cuptiActivitySetAttribute"
    "cuptiActivityEnable" c"cuptiActivityEnable"
    "cuptiActivityEnableContext" c"cuptiActivityEnableContext"
    "cuptiActivityEnableAndDump" c"cuptiActivityEnableAndDump"
    "cuptiActivityEnableHWTrace" c"cuptiActivityEnableHWTrace"
    "cuptiSetThreadIdType" c"cuptiSetThreadIdType"
    "cuptiProfilerInitialize" c"cuptiProfilerInitialize"
    "cuptiFinalize" c"cuptiFinalize"
}

fn forward(name: &CStr, entry: &Entry) -> usize {
    extern "C" fn missing() -> u32 {
        CUPTI_ERROR_NOT_INITIALIZED
    }
    notice(name);
    let target = sys::catch_panic(|| withheld(name).or_else(|| definition_for(entry.caller, name)));
    target.flatten().unwrap_or(missing as *const () as usize)
}

pub fn is_function(name: &CStr) -> bool {
    name.to_bytes().starts_with(b"cupti")
}

/// What `dlsym` should answer in place of `real`. The driver accepts one copy of CUPTI in a process's life, so a
/// profiler that loads a second, as Proton does, can work only through the one that we attached.
pub fn looked_up(name: &CStr, real: usize) -> usize {
    withheld(name).or_else(|| session::started()?.cupti.in_place_of(name, real)).unwrap_or(real)
}

/// A graph that we have timed goes on writing to CUPTI's memory. `cuptiFinalize` would free that, and the graph's
/// next replay would fault.
fn withheld(name: &CStr) -> Option<usize> {
    extern "C" fn succeed() -> u32 {
        0
    }
    (name == c"cuptiFinalize" && session::started().is_some()).then_some(succeed as *const () as usize)
}

fn notice(name: &CStr) {
    sys::catch_panic(|| {
        super::step_aside(&format!("the program's own profiler took over ({})", name.to_string_lossy()))
    });
}
