//! What an entry of the table of hooks is made of.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::library::DriverFunction;
use crate::interpose::{Symbol, c_name};
use crate::record::intern;

/// One exported symbol of the driver.
pub struct Hook {
    pub driver: DriverFunction,
    /// Where our export leads: the driver, or another preload.
    pub next: Symbol,
    /// The address to hand out in place of the driver's. It leads straight to the driver.
    pub stand_in: fn() -> usize,
    /// A null stream means the calling thread's own.
    pub per_thread: bool,
    /// For a call that is not modelled: whether the trace says so yet.
    pub noticed: AtomicBool,
    text: AtomicU32,
}

impl Hook {
    pub const fn new(name_with_nul: &'static str, stand_in: fn() -> usize) -> Self {
        let name = c_name(name_with_nul);
        let per_thread = matches!(name.to_bytes().last_chunk(), Some(b"_ptsz" | b"_ptds"));
        Self {
            driver: DriverFunction::new(name),
            next: Symbol::new(name),
            stand_in,
            per_thread,
            noticed: AtomicBool::new(false),
            text: AtomicU32::new(0),
        }
    }

    /// The id of its name.
    #[inline]
    pub fn text(&self) -> u32 {
        match self.text.load(Ordering::Acquire) {
            0 => self.intern_name(),
            text => text,
        }
    }

    #[cold]
    fn intern_name(&self) -> u32 {
        let text = intern::text(&self.driver.name.to_string_lossy());
        self.text.store(text, Ordering::Release);
        text
    }
}

/// Defines `HOOKS`, a section of the table. An entry lists the symbols that share a signature, and says what to do
/// with the [`Call`](super::call::Call), which must end in one of the methods that make it:
///
/// ```text
/// cuGraphCreate (graph: Out, flags: u32) => |call| call.record(|done| Kind::GraphCreate(..));
/// ```
macro_rules! hooks {
    ($($($name:ident)|+ ($($parameters:tt)*) => |$call:ident| $body:expr;)*) => {
        pub static HOOKS: &[&[&Hook]] = &[$(hooks!(@entry [$($name)+] ($($parameters)*) $call $body)),*];
    };
    (@entry [$($name:ident)+] $parameters:tt $call:ident $body:expr) => {{
        hooks!(@body $parameters $call $body);
        &[$(hooks!(@symbol $name $parameters)),+]
    }};
    (@body ($($argument:ident: $type:ty),*) $call:ident $body:expr) => {
        #[allow(clippy::too_many_arguments, unused_unsafe)]
        unsafe fn body(hook: &'static Hook, real: Option<usize>, $($argument: $type),*) -> CuResult {
            // Unwinding is allowed, since a thread may be cancelled in the driver.
            type Real = unsafe extern "C-unwind" fn($($type),*) -> CuResult;
            let Some(real) = real else { return NOT_FOUND };
            // SAFETY: this is the call that the program made, to the function with this symbol's signature.
            let real = || unsafe { std::mem::transmute::<usize, Real>(real)($($argument),*) };
            let $call = Call::new(hook, &real);
            // SAFETY: the arguments are the program's, and an entry pairs each array with the length that the driver
            // was given for it.
            unsafe { $body }
        }
    };
    (@symbol $name:ident ($($argument:ident: $type:ty),*)) => {{
        static HOOK: Hook = Hook::new(concat!(stringify!($name), "\0"), || stand_in as *const () as usize);

        unsafe extern "C-unwind" fn stand_in($($argument: $type),*) -> CuResult {
            // SAFETY: the program's own arguments.
            unsafe { body(&HOOK, HOOK.driver.address(), $($argument),*) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> CuResult {
            // SAFETY: the program's own arguments.
            unsafe { body(&HOOK, HOOK.next.address(), $($argument),*) }
        }

        &HOOK
    }};
}
pub(super) use hooks;
