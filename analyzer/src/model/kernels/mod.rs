//! Which of a kernel's pointers it uses, and how.

use std::rc::Rc;

use graphwatch_protos::trace::Arguments;

use super::{Definitions, Mode, Operand, Work};

/// What a kernel's name tells.
#[derive(Debug)]
pub struct Kernel {
    /// A text: its name as the driver gives it.
    pub name: u32,
    pub(super) fills_integers: bool,
}

impl Kernel {
    pub(super) fn new(name: u32, text: &str) -> Self {
        Self { name, fills_integers: text.contains("11FillFunctorIlE") }
    }

    /// The part of its name that means something to a user.
    pub fn short_name(&self, definitions: &Definitions) -> String {
        definitions.text(self.name).into()
    }
}

/// A kernel with its arguments.
#[derive(Debug)]
pub struct Invocation {
    pub kernel: Rc<Kernel>,
    pub arguments: Arguments,
    operands: Vec<Operand>,
}

impl Invocation {
    pub(super) fn new(kernel: Rc<Kernel>, arguments: Arguments) -> Self {
        let words = arguments.parameters.iter().filter_map(|parameter| parameter.value.as_slice().try_into().ok());
        let operands = words.map(|word| Operand {
            address: u64::from_le_bytes(word),
            bytes: 0,
            mode: Mode::Unknown,
            trusted: true,
        });
        Self { kernel, operands: operands.collect(), arguments }
    }

    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }
}

/// The first to be given a fresh allocation must be its writer.
pub(super) fn refine(work: &mut Work) {
    for access in work.accesses.iter_mut().filter(|access| access.operand.trusted) {
        if !access.buffer.touched.replace(true) && access.operand.mode == Mode::Unknown {
            access.operand.mode = Mode::Write;
        }
    }
}
