//! The id of the current thread's Python stack.

use std::sync::atomic::{AtomicBool, Ordering};

use graphwatch_protos::trace::{Capability, Frame};
use rustc_hash::FxHashMap;

use super::intern;
use crate::python;

/// A thread's cache starts over at this size.
const MAX_CACHED: usize = 1 << 15;

#[derive(Default)]
pub struct PythonStacks {
    /// By fingerprint.
    ids: FxHashMap<u64, u32>,
    /// One operation makes several events from the same stack.
    latest: (u64, u32),
}

impl PythonStacks {
    #[inline]
    pub fn current(&mut self) -> u32 {
        let Some(fingerprint) = python::fingerprint() else { return 0 };
        if self.latest.0 != fingerprint {
            self.latest = (fingerprint, self.ids.get(&fingerprint).copied().unwrap_or_else(|| self.learn(fingerprint)));
        }
        self.latest.1
    }

    #[cold]
    fn learn(&mut self, fingerprint: u64) -> u32 {
        if self.ids.len() >= MAX_CACHED {
            self.ids.clear();
        }
        let frames = python::frames().into_iter().map(|frame| Frame {
            file: intern::text(&frame.file),
            function: intern::text(&frame.function),
            line: frame.line,
            ..Frame::default()
        });
        let id = intern::stack(&frames.collect::<Vec<_>>());
        self.ids.insert(fingerprint, id);
        id
    }
}

static NATIVE_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Records whether Python stacks can be read. From now on a program with no Python gets native stacks instead.
pub fn choose_usual_stacks() {
    match python::capability() {
        Some(capability) => super::capability(&capability.name, capability.active, &capability.detail),
        None => NATIVE_PROGRAM.store(true, Ordering::Relaxed),
    }
}

/// For an event with a Python stack: the news, once, that a program which had no Python has loaded one.
#[inline]
pub fn python_arrived() -> Option<Capability> {
    (is_native_program() && NATIVE_PROGRAM.swap(false, Ordering::Relaxed)).then(python::capability)?
}

pub fn is_native_program() -> bool {
    NATIVE_PROGRAM.load(Ordering::Relaxed)
}
