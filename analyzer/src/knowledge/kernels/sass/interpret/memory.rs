//! Loads and stores, and what they add up to for each pointer.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Machine;
use super::constants::PARAMETERS_ADDRESS;
use super::step::{Results, Step};
use super::value::{Numbers, Set, Sets, Traits, Value};
use crate::knowledge::Mode;
use crate::knowledge::kernels::sass::listing::{Address, Instruction, Modifiers, Register, Source};
use crate::knowledge::kernels::sass::uses::combine;
use crate::knowledge::kernels::sass::{PointerUse, Unresolved};

/// The high halves of a function's first two arguments.
const ARGUMENTS: [Register; 2] = [Register(5), Register(7)];
/// The registers in which a function returns its result.
const RETURNED: [Register; 2] = [Register(4), Register(5)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    Direct { mode: Mode, is_merged: bool },
    ThroughTable(Mode),
    Stored,
}

#[derive(Default)]
pub struct Accesses {
    seen: FxHashSet<(Set, Access)>,
    has_unknown_address: bool,
    /// The pointers that `printf` may be given.
    printed: Set,
    /// The parameters are read at an offset that is not known.
    pub has_unknown_index: bool,
}

impl Accesses {
    fn note(&mut self, high: Value, mode: Mode) {
        let is_explained = !high.pointers.is_empty() || !high.tables.is_empty() || !high.traits.is_empty();
        self.has_unknown_address |=
            high.traits.intersects(Traits::OPAQUE | Traits::DISTANCE) || !(is_explained || high.known() == Some(0));
        self.seen.insert((high.pointers, Access::Direct { mode, is_merged: high.traits.contains(Traits::MERGED) }));
        self.seen.insert((high.tables, Access::ThroughTable(mode)));
    }

    pub fn summarize(&self, sets: &Sets) -> Result<BTreeMap<usize, PointerUse>, Unresolved> {
        if self.has_unknown_address {
            return Err(Unresolved::UnknownAddress);
        }
        // With each pointer's use, what it is without the accesses whose base came by several paths.
        let mut all = BTreeMap::<usize, (PointerUse, Option<Mode>)>::new();
        for &(pointers, access) in &self.seen {
            for &offset in sets.get(pointers) {
                let (used, unmerged) = all.entry(offset as usize).or_default();
                match access {
                    Access::Direct { mode, is_merged } => {
                        used.is_atomic = mode == Mode::Update && (used.mode.is_none() || used.is_atomic);
                        used.mode = combine(used.mode, mode);
                        *unmerged = if is_merged { *unmerged } else { combine(*unmerged, mode) };
                    }
                    Access::ThroughTable(mode) => used.table = combine(used.table, mode),
                    Access::Stored => used.is_stored = true,
                }
            }
        }
        // Only the format tells a string that is read from an address that is printed.
        if sets.get(self.printed).iter().any(|&it| all.get(&(it as usize)).is_none_or(|(used, _)| used.mode.is_none()))
        {
            return Err(Unresolved::Printed);
        }
        let judge = |(offset, (used, unmerged)): (usize, (PointerUse, Option<Mode>))| {
            (offset, PointerUse { is_ambiguous: used.mode == Some(Mode::Update) && unmerged != used.mode, ..used })
        };
        Ok(all.into_iter().map(judge).collect())
    }
}

impl<'a> Step<'a, '_> {
    /// The operand in brackets at this position among those.
    fn address(&self, position: usize) -> Option<&'a Address> {
        let inputs = self.instruction.inputs.iter();
        inputs
            .filter_map(|it| if let Source::Memory(address) = &it.source { Some(address) } else { None })
            .nth(position)
    }

    fn high_half(&mut self, address: &Address) -> Value {
        let halves = address.wide.iter().map(|low| self.state.read(low.plus(1), self.guard));
        halves.reduce(|one, other| self.machine.sets.sum(one, other)).unwrap_or(Value::number(0))
    }

    /// The words that a store or an atomic operation is given.
    fn stored(&mut self) -> impl Iterator<Item = Value> + use<> {
        let Instruction { inputs, width, .. } = self.instruction;
        let operands = inputs.iter().filter(|operand| matches!(operand.source, Source::Register(_)));
        let words = operands.flat_map(|operand| (0..*width).map(move |word| (operand, word)));
        let words = words.map(|(operand, word)| self.read(operand, word));
        words.collect::<smallvec::SmallVec<[_; 4]>>().into_iter()
    }

    pub fn access_global(&mut self, mode: Mode) -> Option<Results> {
        let address = self.address(0)?;
        let high = self.high_half(address);
        self.machine.accesses.note(high, mode);
        let may_be_on_chip = high.traits.contains(Traits::WINDOW);
        for value in self.stored().filter(|_| mode.may_write()) {
            if high.traits != Traits::WINDOW || !high.pointers.is_empty() {
                self.machine.accesses.seen.insert((value.pointers, Access::Stored));
            }
            if may_be_on_chip {
                self.store_in_shared(value);
                self.store_somewhere_on_stack(value);
            }
        }
        let words = (0..self.instruction.width).map(|word| {
            let mut value = self.loaded_through(high, address, word);
            if may_be_on_chip {
                let (shared, stack) = (self.loaded_from_shared(word), self.anything_on_stack());
                let on_chip = self.machine.sets.either(shared, stack);
                value = self.machine.sets.either(value, on_chip);
            }
            value
        });
        Some(words.collect())
    }

    /// Only the second word of a pair can be followed as the high half of a pointer.
    fn loaded_through(&mut self, high: Value, address: &Address, word: usize) -> Value {
        let is_unfollowed = !high.tables.is_empty() || high.traits.contains(Traits::VARIABLE);
        let mut value = match word % 2 {
            1 => Value {
                tables: high.pointers,
                ..Value::with(if is_unfollowed { Traits::OPAQUE } else { Traits::empty() })
            },
            _ => Value::with(Traits::OPAQUE),
        };
        if high.traits.contains(Traits::PARAMETERS) {
            let offsets = self.offsets(address, (4 * word as u32).wrapping_sub(PARAMETERS_ADDRESS));
            let parameter = self.machine.load_at(offsets, |machine, offset| machine.parameter(offset, 4));
            let is_only_that = high == Value::with(Traits::PARAMETERS);
            value = self.machine.sets.either(parameter, if is_only_that { parameter } else { value });
        }
        value
    }

    /// The destination is the first address, and the source the second.
    pub fn copy_bulk(&mut self, mode: Mode) -> Option<Results> {
        let high = self.high_half(self.address(usize::from(mode == Mode::Read))?);
        self.machine.accesses.note(high, mode);
        self.store_in_shared(Value::with(Traits::OPAQUE));
        Some(Results::default())
    }

    /// The second address is that of a tensor map, which begins with the tensor's.
    pub fn copy_tensor(&mut self, mode: Mode) -> Option<Results> {
        let address = self.address(1)?;
        let map = self.high_half(address);
        let tensor = self.loaded_through(map, address, 1);
        self.machine.accesses.note(map, Mode::Read);
        self.machine.accesses.note(tensor, mode);
        if map.traits.contains(Traits::PARAMETERS) {
            // The rest of the map is used too, though by no instruction.
            for word in (0..32).filter(|&word| word != 1) {
                self.loaded_through(map, address, word);
            }
        }
        Some(Results::default())
    }

    /// Of the driver's functions, `printf` is the one whose second argument is on the stack. It holds all further ones.
    pub fn call_driver(&mut self) -> Results {
        let [first, second] = ARGUMENTS.map(|register| self.state.read(register, self.guard));
        if second.traits.contains(Traits::WINDOW) {
            let others = self.all_on_stack();
            let Machine { sets, accesses, .. } = self.machine;
            let printed = sets.union(first.pointers, others.pointers);
            accesses.printed = sets.union(accesses.printed, printed);
        }
        for register in RETURNED {
            self.state.write(register, Value::with(Traits::OPAQUE), self.guard, &mut self.machine.sets);
        }
        Results::default()
    }

    fn store_in_shared(&mut self, value: Value) {
        // Any loaded data might be a table's entry, but that is likely only of what may also be a pointer.
        let is_data = !value.tables.is_empty() && value.pointers.is_empty();
        let value = if is_data { Value::with(Traits::OPAQUE | value.distance()) } else { value };
        let traits = value.traits & (Traits::OPAQUE | Traits::DISTANCE) | Traits::MERGED;
        self.machine.shared = self.machine.sets.either(self.machine.shared, Value { traits, ..value });
    }

    fn loaded_from_shared(&self, word: usize) -> Value {
        let shared = self.machine.shared;
        if word % 2 == 1 && !shared.pointers.is_empty() {
            shared
        } else {
            Value::with(Traits::OPAQUE | shared.distance())
        }
    }

    pub fn access_shared(&mut self, mode: Mode) -> Option<Results> {
        // The low half of a pointer is never followed, so it is no loss.
        let is_followed = |(word, value): &(usize, Value)| {
            word % 2 == 1 || !value.pointers.is_empty() || !value.distance().is_empty()
        };
        for (_, value) in self.stored().enumerate().filter(is_followed).filter(|_| mode.may_write()) {
            self.store_in_shared(value);
        }
        Some((0..self.instruction.width).map(|word| self.loaded_from_shared(word)).collect())
    }

    fn store_somewhere_on_stack(&mut self, value: Value) {
        self.state.forget_numbers_on_stack();
        let may_be_pointer =
            !value.pointers.is_empty() || value.traits.intersects(Traits::FROM_STACK | Traits::DISTANCE);
        if may_be_pointer || !value.tables.is_empty() {
            self.state.elsewhere_on_stack = self.machine.sets.either(self.state.elsewhere_on_stack, value);
        }
        if may_be_pointer {
            self.state.stack.values_mut().for_each(|old| *old = self.machine.sets.join(*old, value, true));
        }
        self.machine.steps += self.state.stack.len() as u64 / 4;
    }

    fn all_on_stack(&mut self) -> Value {
        let sets = &mut self.machine.sets;
        self.machine.steps += self.state.stack.len() as u64 / 4;
        self.state.stack.values().fold(self.state.elsewhere_on_stack, |all, &one| sets.either(all, one))
    }

    /// An array of pointers may have leftovers past its end, so one that is picked by an unknown index is not followed.
    fn anything_on_stack(&mut self) -> Value {
        let all = self.all_on_stack();
        if self.machine.sets.get(all.pointers).len() > 1 {
            Value::with(all.scrambled().traits | Traits::FROM_STACK)
        } else {
            Value { traits: all.traits | Traits::MERGED, ..all }
        }
    }

    pub fn access_stack(&mut self, mode: Mode) -> Option<Results> {
        let is_narrow =
            self.instruction.modifiers.intersects(Modifiers::U8 | Modifiers::S8 | Modifiers::U16 | Modifiers::S16);
        let offsets = self.offsets(self.address(0)?, 0);
        let offset = |word: usize| {
            if let Numbers::One(first) = offsets { Some(first.wrapping_add(4 * word as u32)) } else { None }
        };
        if mode == Mode::Read {
            let words = (0..self.instruction.width).map(|word| {
                let Some(offset) = offset(word).filter(|_| !is_narrow) else { return self.anything_on_stack() };
                self.state.stack.get(&offset).copied().unwrap_or(self.state.elsewhere_on_stack)
            });
            return Some(words.collect());
        }
        for (word, value) in self.stored().enumerate() {
            let Some(offset) = offset(word) else {
                self.store_somewhere_on_stack(value);
                continue;
            };
            let old = self.state.stack.get(&(offset & !3)).copied().unwrap_or_default();
            let value = match (is_narrow, self.guard) {
                (true, _) => old.scrambled(),
                (_, Some(_)) => self.machine.sets.join(old, value, false),
                _ => value,
            };
            self.state.stack.insert(offset & !3, value);
        }
        Some(Results::default())
    }
}
