//! Notices that the program starts a profiler of its own, which CUPTI can serve only if we leave first.

use std::ffi::CStr;

use crate::interpose::{Entry, Foreign, definition_for, jump_hook};
use crate::record;

const CUPTI_ERROR_NOT_INITIALIZED: u32 = 15;

/// Exports each function for programs that link to it, and lists it for those that look it up.
macro_rules! first_calls {
    ($($name:literal $c_name:literal)*) => {
        pub static FIRST_CALLS: &[Foreign] = &[$(Foreign { name: $c_name, wrap: |real| { notice($c_name); real } },)*];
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
    record::shield(|| definition_for(entry.caller, name)).flatten().unwrap_or(missing as *const () as usize)
}

fn notice(name: &CStr) {
    record::shield(|| super::step_aside(&format!("the program's own profiler took over ({})", name.to_string_lossy())));
}
