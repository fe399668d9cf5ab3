//! Remembers where unloaded libraries were, since a pointer into one is a common way to crash.

use std::ffi::{CString, c_int, c_void};
use std::ops::Range;
use std::sync::Mutex;

use graphwatch_protos::trace::UnloadedLibrary;

use super::report::read_python_stack;
use crate::interpose::next;
use crate::sys::{loaded, without_cancellation};

const REMEMBERED: usize = 16;

/// Only ever tried: its holder may have crashed, or not exist after a fork.
static UNLOADS: Mutex<Vec<(Range<usize>, UnloadedLibrary)>> = Mutex::new(Vec::new());

pub(super) fn library_that_held(address: usize) -> Option<UnloadedLibrary> {
    UNLOADS
        .try_lock()
        .ok()?
        .iter()
        .rev()
        .find(|(extent, _)| extent.contains(&address))
        .map(|(_, library)| library.clone())
}

/// The start of glibc's `struct link_map`, which a handle points to.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const libc::c_char,
    dynamic_section: usize,
}

fn remember(name: CString, extent: Range<usize>) {
    let mut library = UnloadedLibrary { path: name.to_string_lossy().into_owned(), python_stack: Vec::new() };
    read_python_stack(&mut library.python_stack);
    if let Ok(mut unloads) = UNLOADS.try_lock() {
        let excess = (unloads.len() + 1).saturating_sub(REMEMBERED);
        unloads.drain(..excess);
        unloads.push((extent, library));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *const LinkMap) -> c_int {
    // SAFETY: `dlclose` itself reads the handle as such.
    let inside = unsafe { handle.as_ref() }.map_or(0, |library| library.dynamic_section);
    let before =
        without_cancellation(|| loaded::containing(inside, |object| (object.name().to_owned(), object.extent())));
    // SAFETY: the caller's argument.
    let result = loaded::while_closing(|| unsafe { next::dlclose()(handle.cast::<c_void>().cast_mut()) });
    without_cancellation(|| {
        if let Some((name, extent)) = before.flatten().filter(|_| loaded::containing(inside, |_| ()).is_none()) {
            remember(name, extent);
        }
    });
    result
}
