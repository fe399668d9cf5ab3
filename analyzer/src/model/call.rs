//! When, where and by whom something was done.

/// Small enough to keep wherever the model remembers an action; `Definitions` resolves its ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// The position in the process's events, from 1.
    pub sequence: u64,
    /// Entry, in CLOCK_MONOTONIC nanoseconds.
    pub time: u64,
    pub thread: u32,
    /// A text: the driver function, or 0.
    pub api: u32,
    pub stack: StackId,
}

/// A call's whole stack. Equal ids mean the same call site, reached the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId {
    pub python: u32,
    /// On an autograd thread, the Python stack of the `backward()` call that it serves.
    pub served: u32,
    pub native: u32,
}

impl StackId {
    /// The stack as its user thinks of it: native frames count only where there are no Python ones.
    pub fn site(self) -> Self {
        if self.is_native() { self } else { Self { native: 0, ..self } }
    }

    /// Whether both are one Python call site, reached the same way. Two stacks without Python frames are not.
    pub(crate) fn is_same_python_call(self, other: Self) -> bool {
        self.python != 0 && self.python == other.python
    }

    /// Whether the call was made for a `backward()` on another thread.
    pub(crate) fn serves_backward(self) -> bool {
        self.served != 0
    }

    pub fn is_native(self) -> bool {
        self.python == 0 && self.served == 0
    }
}
