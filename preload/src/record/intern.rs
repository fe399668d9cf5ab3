//! The ids that events use for texts, stacks, libraries, contexts and kernels. 0 is none.

use graphwatch_protos::trace::{Context, Frame, Library};

use super::interner::Interner;

static TEXTS: Interner<String> = Interner::new();
/// A stack is its innermost frame and the stack of its caller, so stacks share their outer frames.
static STACKS: Interner<(Frame, u32)> = Interner::new();
pub static LIBRARIES: Interner<Library> = Interner::new();
/// With a number that tells the lives of one handle apart.
pub static CONTEXTS: Interner<(Context, u64)> = Interner::new();
pub static KERNELS: Interner<Kernel> = Interner::new();

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// A text.
    pub name: u32,
    /// `None` when the driver does not describe them.
    pub parameters: Option<Vec<ParameterSlot>>,
}

/// A parameter's place in the kernel's packed arguments.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ParameterSlot {
    pub offset: usize,
    pub size: usize,
}

/// A kernel's id in [`KERNELS`], with its parameters.
#[derive(Clone, Copy, Default)]
pub struct KernelLayout {
    pub kernel: u32,
    pub slots: &'static [ParameterSlot],
}

pub fn text(text: &str) -> u32 {
    TEXTS.intern(text)
}

pub fn text_of(id: u32) -> Option<&'static str> {
    TEXTS.get(id).map(String::as_str)
}

/// `frames` is innermost first.
pub fn stack(frames: &[Frame]) -> u32 {
    let extend = |callers, frame: &Frame| Some(STACKS.intern(&(*frame, callers))).filter(|&id| id != 0);
    frames.iter().rev().try_fold(0, extend).unwrap_or(0)
}

/// Innermost first.
pub fn frames_of(stack: u32) -> impl Iterator<Item = Frame> {
    std::iter::successors(STACKS.get(stack), |(_, callers)| STACKS.get(*callers)).map(|(frame, _)| *frame)
}
