//! What a piece of work does to memory, and how sure we are.

use std::rc::Rc;

use super::memory::Buffer;
use super::{Call, Definitions, Moment};
use crate::knowledge::Operand;
use crate::knowledge::kernels::Invocation;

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
