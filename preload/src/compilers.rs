//! Records runs of NVRTC and nvJitLink.
//!
//! A process may load several versions of each, so a hook cannot have one real function. Each real function that
//! turns up is bound to a wrapper of its own.

use std::ffi::CStr;
use std::sync::OnceLock;

use graphwatch_protos::trace::Compile;
use graphwatch_protos::trace::event::Kind;

use crate::interpose::{self, Entry, Foreign, jump_hook};
use crate::record::{self, Stacks};
use crate::sys::{self, now};

/// All of them take at most three integers or pointers, and return 0 for success.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> u32;

const WRAPPERS: [Function; 8] =
    [wrapper::<0>, wrapper::<1>, wrapper::<2>, wrapper::<3>, wrapper::<4>, wrapper::<5>, wrapper::<6>, wrapper::<7>];
/// The real function behind each wrapper, and the name to record.
static BOUND: [OnceLock<(usize, &str)>; WRAPPERS.len()] = [const { OnceLock::new() }; _];

macro_rules! compilers {
    ($($compiler:literal: $($symbol:literal)*;)*) => {
        pub static FOREIGN: &[Foreign] = &[$($({
            const SYMBOL: &CStr = interpose::c_name(concat!($symbol, "\0"));
            extern "C" fn choose(entry: &Entry) -> usize {
                let real = sys::catch_panic(|| interpose::definition_for(entry.caller, SYMBOL)).flatten();
                real.map_or(missing as Function as usize, |real| wrap(real, $compiler))
            }
            jump_hook!($symbol, choose);
            Foreign { name: SYMBOL, wrap: |real| wrap(real, $compiler) }
        },)*)*];
    };
}

compilers! {
    "nvrtcCompileProgram": "nvrtcCompileProgram";
    "nvJitLinkComplete":
        "nvJitLinkComplete" "__nvJitLinkComplete_12_0" "__nvJitLinkComplete_12_1" "__nvJitLinkComplete_12_2"
        "__nvJitLinkComplete_12_3" "__nvJitLinkComplete_12_4" "__nvJitLinkComplete_12_5" "__nvJitLinkComplete_12_6"
        "__nvJitLinkComplete_12_8" "__nvJitLinkComplete_12_9" "__nvJitLinkComplete_13_0" "__nvJitLinkComplete_13_1"
        "__nvJitLinkComplete_13_2" "__nvJitLinkComplete_13_3" "__nvJitLinkComplete_13_4" "__nvJitLinkComplete_13_5";
}

/// With no wrapper left, the function goes unrecorded.
fn wrap(real: usize, compiler: &'static str) -> usize {
    let slot = BOUND.iter().position(|bound| *bound.get_or_init(|| (real, compiler)) == (real, compiler));
    slot.map_or(real, |slot| WRAPPERS[slot] as usize)
}

extern "C-unwind" fn missing(_: usize, _: usize, _: usize) -> u32 {
    1
}

unsafe extern "C-unwind" fn wrapper<const SLOT: usize>(first: usize, second: usize, third: usize) -> u32 {
    let &(real, compiler) = BOUND[SLOT].wait();
    let event = record::with_recorder(|thread| thread.event(Stacks::Native));
    // SAFETY: this is the call that the program made.
    let result = unsafe { std::mem::transmute::<usize, Function>(real)(first, second, third) };
    if let Some(mut event) = event {
        record::with_recorder(|thread| {
            event.duration = now() - event.start_delta as u64;
            event.kind = Some(Kind::Compile(Compile { compiler: compiler.into(), failed: result != 0 }));
            thread.push(event);
        });
    }
    result
}
