//! The id of the current thread's Python stack.

use std::sync::atomic::{AtomicBool, Ordering};

use graphwatch_protos::trace::{Capability, Frame};

use super::{Cache, intern};
use crate::python;

#[derive(Default)]
pub struct PythonStacks {
    /// By fingerprint.
    ids: Cache<u32>,
}

impl PythonStacks {
    #[inline]
    pub fn current(&mut self) -> u32 {
        let Some(fingerprint) = python::fingerprint() else { return 0 };
        self.ids.get(fingerprint, 0).unwrap_or_else(|| self.learn(fingerprint))
    }

    #[cold]
    fn learn(&mut self, fingerprint: u64) -> u32 {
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
