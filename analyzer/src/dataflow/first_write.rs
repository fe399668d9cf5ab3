//! Sharpens a launch's operands with what their buffers tell.

use crate::knowledge::Mode;
use crate::model::{Access, Action, Call};

/// The first work to be given a fresh allocation must be its writer, since there is nothing in it to read.
pub fn infer_first_writes(call: &Call, action: &Action, accesses: &mut Vec<Access>) {
    if let Some(workspace) = action.invocation().and_then(|invocation| invocation.workspace) {
        let scratch =
            accesses.iter().filter(|access| access.operand.address == workspace && access.buffer.is_one_value());
        scratch.for_each(|access| access.buffer.internal.set(true));
        accesses.retain(|access| access.operand.trusted || !access.buffer.is_internal());
    }
    let pointers = if action.invocation().is_some() { accesses.len() } else { 0 };
    for position in 0..pointers {
        let Access { operand, buffer } = &accesses[position];
        if buffer.contents.used.get() || buffer.is_foreign() || operand.mode == Mode::Read {
            continue;
        }
        // Even an untrusted pointer is no leftover if it is to the start of a buffer that this very call allocated.
        let is_made_for_it = call.stack.is_same_python_call(buffer.allocated.stack);
        if operand.trusted || (is_made_for_it && operand.address == buffer.address) {
            buffer.contents.used.set(true);
            let address = operand.address;
            for same in accesses.iter_mut().filter(|access| access.operand.address == address) {
                (same.operand.trusted, same.operand.mode) = (true, Mode::Write);
            }
        }
    }
    accesses.iter().for_each(|access| access.buffer.contents.used.update(|used| used | access.operand.trusted));
}
