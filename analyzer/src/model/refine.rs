use super::{Access, Action, Call, Mode};

/// Sharpens the grades with what the allocations tell.
pub(super) fn refine(call: &Call, action: &Action, accesses: &mut Vec<Access>) {
    if let Some(workspace) = action.invocation().and_then(|invocation| invocation.workspace) {
        let scratch =
            accesses.iter().filter(|access| access.operand.address == workspace && access.buffer.is_one_value());
        scratch.for_each(|access| access.buffer.internal.set(true));
        accesses.retain(|access| access.operand.trusted || !access.buffer.is_internal());
    }
    for position in 0..accesses.len() {
        let Access { operand, buffer } = &accesses[position];
        if buffer.touched.get() || buffer.is_foreign() || operand.mode == Mode::Read {
            continue;
        }
        // The first to be given a fresh allocation must be its writer, and has nothing there to read. Even a doubtful
        // pointer is no leftover if it is to the start of a buffer that the same call has only just allocated.
        let made_for_it = call.stack.python != 0 && buffer.allocated.stack.python == call.stack.python;
        if operand.trusted || (made_for_it && operand.address == buffer.address) {
            buffer.touched.set(true);
            let address = operand.address;
            for same in accesses.iter_mut().filter(|access| access.operand.address == address) {
                (same.operand.trusted, same.operand.mode) = (true, Mode::Write);
            }
        }
    }
    accesses.iter().for_each(|access| access.buffer.touched.update(|touched| touched | access.operand.trusted));
}
