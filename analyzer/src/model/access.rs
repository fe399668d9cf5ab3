//! What a piece of work does to memory, and how sure we are.

use std::rc::Rc;

use super::kernels::Invocation;
use super::memory::Buffer;
use super::{Call, Definitions, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Read,
    Write,
    /// Read, then written.
    Update,
    /// Read, written or both.
    Unknown,
}

impl Mode {
    pub fn may_read(self) -> bool {
        self != Mode::Write
    }

    pub fn may_write(self) -> bool {
        self != Mode::Read
    }

    pub fn writes(self) -> bool {
        matches!(self, Mode::Write | Mode::Update)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Mode::Read => "reads",
            Mode::Write => "writes",
            Mode::Update => "updates",
            Mode::Unknown => "uses",
        }
    }
}

/// One pointer that a piece of work was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub address: u64,
    /// 0 when unknown, as for every kernel's pointer.
    pub bytes: u64,
    pub mode: Mode,
    /// A doubtful pointer may be a leftover that is never used. It can excuse a program, but never accuse one.
    pub trusted: bool,
}

impl Operand {
    /// Whether the two are known to share a byte. Two views of one allocation need not.
    pub fn overlaps(&self, other: &Operand) -> bool {
        self.address < other.end() && other.address < self.end()
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.max(1))
    }
}

/// An operand with the allocation that owned its address at the time.
#[derive(Clone, Debug)]
pub struct Access {
    pub operand: Operand,
    pub buffer: Rc<Buffer>,
}

/// What ran, or was put in a graph.
#[derive(Clone, Debug)]
pub enum Action {
    /// `None` when the arguments' definition was lost.
    Kernel(Option<Rc<Invocation>>),
    Copy {
        /// The host side, where it lies in no pinned allocation.
        pageable: Option<Operand>,
        to_host: bool,
    },
    Fill {
        value: u32,
    },
    HostFunction,
}

impl Action {
    pub fn invocation(&self) -> Option<&Rc<Invocation>> {
        match self {
            Action::Kernel(invocation) => invocation.as_ref(),
            _ => None,
        }
    }

    /// A text; 0 for what is no kernel.
    pub fn kernel_name(&self) -> u32 {
        self.invocation().map_or(0, |invocation| invocation.kernel.name)
    }

    pub fn writes_zeros(&self) -> bool {
        matches!(self, Action::Fill { value: 0 }) || self.invocation().is_some_and(|invocation| invocation.writes_zeros)
    }

    /// A short name for a report.
    pub fn name(&self, definitions: &Definitions) -> String {
        match self {
            Action::Kernel(Some(invocation)) => invocation.kernel.short_name(definitions),
            Action::Kernel(None) => "a kernel".into(),
            Action::Copy { .. } => "a copy".into(),
            Action::Fill { .. } => "a memset".into(),
            Action::HostFunction => "a host function".into(),
        }
    }
}

/// A launch, copy, memset or host function.
#[derive(Clone, Debug)]
pub struct Work {
    pub call: Call,
    pub action: Action,
    pub accesses: Vec<Access>,
}

impl Work {
    pub fn trusted(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| access.operand.trusted)
    }

    /// Whether we know which of its pointers it uses.
    pub fn is_understood(&self) -> bool {
        match &self.action {
            Action::Kernel(invocation) => {
                invocation.is_some() && self.trusted().count() == self.accesses.len() && !self.accesses.is_empty()
            }
            _ => true,
        }
    }
}

/// An access that ran outside any graph.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub operand: Operand,
    pub call: Call,
    pub moment: Moment,
}
