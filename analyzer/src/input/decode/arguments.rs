//! The shortcut for argument sets. Each is a dozen small lists, and allocating them costs more than filling them.

use graphwatch_protos::trace::{Arguments, Parameter};

use super::wire::{Reader, nested_key};

/// What is kept for reuse. Both are more than real chunks need, and a hostile one leaves little behind.
const MOST_SETS: usize = 2048;
const MOST_PARAMETERS: usize = 64;

/// Earlier chunks' messages, kept for the room in their lists.
#[derive(Default)]
pub struct Spares {
    arguments: Vec<Arguments>,
    parameters: Vec<Parameter>,
}

impl Spares {
    pub fn keep(&mut self, used: Vec<Arguments>) {
        let room = MOST_SETS - self.arguments.len();
        let modest = used.into_iter().rev().filter(|arguments| arguments.parameters.capacity() <= MOST_PARAMETERS);
        self.arguments.extend(modest.take(room));
    }

    /// Returns `None`, and adds nothing, for a message that must be left to prost.
    pub fn push(&mut self, message: &[u8], list: &mut Vec<Arguments>) -> Option<()> {
        let mut arguments = self.arguments.pop().unwrap_or_default();
        let Arguments { id, kernel, grid, block, parameters, layout_unknown } = &mut arguments;
        let mut reader = Reader(message);
        *id = reader.number(1)?;
        *kernel = reader.number(2)?;
        reader.numbers(3, grid)?;
        reader.numbers(4, block)?;
        let mut count = 0;
        while reader.takes(nested_key(5)) {
            if count == parameters.len() {
                parameters.push(self.parameters.pop().unwrap_or_default());
            }
            overwrite(&mut parameters[count], &mut reader)?;
            count += 1;
        }
        self.parameters.extend(parameters.drain(count..));
        *layout_unknown = reader.number(6)?;
        reader.0.is_empty().then(|| list.push(arguments))
    }
}

#[inline]
fn overwrite(parameter: &mut Parameter, reader: &mut Reader) -> Option<()> {
    let Parameter { size, value, pointer_offsets, pointers } = parameter;
    let end = reader.enter()?;
    *size = reader.number(1)?;
    value.clear();
    value.extend_from_slice(reader.bytes(2)?);
    reader.numbers(3, pointer_offsets)?;
    reader.numbers(4, pointers)?;
    reader.leave(end)
}
