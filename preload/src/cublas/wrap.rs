//! Gets between the program and a function of cuBLAS.
//!
//! A process may load several versions of the library, so each real function is bound to a wrapper of its own.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::interpose::{self, Entry};
use crate::record::{self, Thread};
use crate::settings;
use crate::sys;

pub type Status = u32;
const NOT_INITIALIZED: Status = 1;
pub const VERSIONS: usize = 2;
const QUERIES: usize = 4;

/// A real function, with the library's own queries that describing its calls needs.
pub struct Bound {
    pub real: usize,
    pub queries: [usize; QUERIES],
    /// Its place among the versions.
    pub slot: usize,
}

pub struct Function {
    pub name: &'static CStr,
    pub query_names: [&'static CStr; QUERIES],
    pub wrappers: fn() -> [usize; VERSIONS],
    pub bound: [OnceLock<Bound>; VERSIONS],
}

impl Function {
    /// The address to call in place of `real`. With no wrapper left, the function goes undescribed.
    pub fn wrap(&self, real: usize) -> usize {
        let queries = self.query_names.map(|name| interpose::lookup_near(real, name).unwrap_or(0));
        if queries.contains(&0) {
            return real;
        }
        let is_free = |&slot: &usize| {
            let bound = self.bound[slot].get_or_init(|| Bound { real, queries, slot });
            (bound.real, bound.queries) == (real, queries)
        };
        let slot = (0..VERSIONS).find(is_free).filter(|_| settings::keeps_code());
        slot.map_or(real, |slot| (self.wrappers)()[slot])
    }

    /// For a program that is linked against the library.
    pub fn choose(&self, entry: &Entry) -> usize {
        extern "C" fn missing() -> Status {
            NOT_INITIALIZED
        }
        let site = (entry.caller ^ (std::ptr::from_ref(self) as usize).rotate_left(32)) as u64;
        let known = record::with_recorder(|thread| thread.library_functions.get(site, thread.unloads.count()));
        if let Some(Some(target)) = known {
            return target;
        }
        let Some(real) = sys::catch_panic(|| interpose::definition_for(entry.caller, self.name)).flatten() else {
            return missing as *const () as usize;
        };
        let target = sys::if_recording(|| self.wrap(real)).unwrap_or(real);
        record::with_recorder(|thread| thread.library_functions.insert(site, target));
        target
    }
}

/// Makes the call, during which this thread's launches carry what `describe` has put in `library_call`, unless that gave
/// up. An outer call's description stays.
pub fn call(describe: impl FnOnce(&mut Thread) -> Option<()>, real: impl FnOnce() -> Status) -> Status {
    struct Described;
    impl Drop for Described {
        fn drop(&mut self) {
            record::with_recorder(|thread| thread.library_call.clear());
        }
    }
    let _described = record::with_recorder(|thread| {
        if thread.library_call.bytes().is_empty().then(|| describe(thread))?.is_none() {
            thread.library_call.clear();
            return None;
        }
        Some(Described)
    });
    real()
}

/// Defines `FOREIGN`, and exports each symbol. An entry lists the symbols that share a signature, each with a constant
/// for its description, which also sees the arguments, the thread and the library's queries.
macro_rules! functions {
    (
        queries $queries:expr;
        $($($symbol:ident = $constant:expr),+ => $parameters:tt |$thread:ident, $bound:ident, $each:ident| $body:expr;)*
    ) => {
        pub static FOREIGN: &[&[Foreign]] =
            &[$(&[$(functions!(@symbol $symbol $constant, $queries, $parameters $thread $bound $each $body)),+]),*];
    };
    (
        @symbol $symbol:ident $constant:expr, $queries:expr, ($($argument:ident: $type:ty),*)
        $thread:ident $bound:ident $each:ident $body:expr
    ) => {{
        use $crate::cublas::wrap::{self, Function, Status};

        const NAME: &std::ffi::CStr = $crate::interpose::c_name(concat!(stringify!($symbol), "\0"));
        static FUNCTION: Function = Function {
            name: NAME,
            query_names: $queries,
            wrappers: || [wrapper::<0> as *const () as usize, wrapper::<1> as *const () as usize],
            bound: [const { std::sync::OnceLock::new() }; _],
        };

        unsafe extern "C-unwind" fn wrapper<const SLOT: usize>($($argument: $type),*) -> Status {
            type Real = unsafe extern "C-unwind" fn($($type),*) -> Status;
            let ($bound, $each) = (FUNCTION.bound[SLOT].wait(), $constant);
            #[allow(unused_unsafe)]
            // SAFETY: the arguments are the program's, and the queries are those of the library that it calls.
            let describe = |$thread: &mut $crate::record::Thread| unsafe { $body };
            // SAFETY: this is the call that the program made, to the function with this symbol's signature.
            wrap::call(describe, || unsafe { std::mem::transmute::<usize, Real>($bound.real)($($argument),*) })
        }

        extern "C" fn choose(entry: &$crate::interpose::Entry) -> usize {
            FUNCTION.choose(entry)
        }
        $crate::interpose::jump_hook!(stringify!($symbol), choose);
        Foreign { name: NAME, wrap: |real| FUNCTION.wrap(real) }
    }};
}
pub(super) use functions;
