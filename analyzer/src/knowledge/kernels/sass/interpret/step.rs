//! One instruction that does not branch.

use smallvec::{SmallVec, smallvec};

use super::Machine;
use super::state::{Guard, State};
use super::value::{Numbers, Traits, Value};
use crate::knowledge::Mode;
use crate::knowledge::kernels::sass::Unresolved;
use crate::knowledge::kernels::sass::listing::{Instruction, Opcode, Operand, Sign, Source};

/// What an instruction gives. The last word stands for all further ones, and predicates that are missing are unknown.
#[derive(Default)]
pub struct Results {
    pub words: SmallVec<[Value; 4]>,
    pub predicates: [Option<bool>; 2],
}

impl From<Value> for Results {
    fn from(value: Value) -> Self {
        Self { words: smallvec![value], ..Self::default() }
    }
}

impl FromIterator<Value> for Results {
    fn from_iter<I: IntoIterator<Item = Value>>(words: I) -> Self {
        Self { words: words.into_iter().collect(), ..Self::default() }
    }
}

pub struct Step<'a, 'b> {
    pub machine: &'a mut Machine<'b>,
    pub instruction: &'a Instruction,
    pub state: &'a mut State,
    /// `None` if the instruction surely runs.
    pub guard: Option<Guard>,
}

impl Machine<'_> {
    pub(super) fn execute(
        &mut self,
        instruction: &Instruction,
        state: &mut State,
        guard: Option<Guard>,
    ) -> Result<(), Unresolved> {
        let mut step = Step { machine: self, instruction, state, guard };
        if instruction.opcode == Opcode::Nothing || step.select_by_predicate() {
            return Ok(());
        }
        let Results { words, predicates } = step.evaluate().ok_or(Unresolved::UnknownInstruction)?;
        for result in instruction.result.into_iter().chain(instruction.second_result) {
            for word in 0..instruction.width {
                let value = words.get(word).copied().or(words.last().map(|last| last.holding(Numbers::Any)));
                state.write(result.plus(word), value.unwrap_or_default(), guard, &mut self.sets);
            }
        }
        for (position, index) in instruction.result_predicates.iter().enumerate() {
            index
                .iter()
                .for_each(|&index| state.set_predicate(index, predicates.get(position).copied().flatten(), guard));
        }
        if let (Opcode::VoteAny, None, [Some(index)], [input]) =
            (instruction.opcode, guard, &instruction.result_predicates[..], &instruction.inputs[..])
        {
            state.note_vote(*index, input.predicate());
        }
        Ok(())
    }
}

impl Step<'_, '_> {
    /// `None` for an instruction, or a form of one, that is not known.
    fn evaluate(&mut self) -> Option<Results> {
        let words = 0..self.instruction.width;
        match self.instruction.opcode {
            Opcode::Move => words.map(|word| self.input(0, word)).collect(),
            Opcode::Shuffle => {
                self.guard = None;
                Some(self.input(0, 0)?.holding(Numbers::Any).into())
            }
            Opcode::Select => words.map(|word| self.select(word)).collect(),
            Opcode::Add => self.add(),
            Opcode::MultiplyAdd => self.multiply_add(),
            Opcode::ShiftAdd => self.shift_add(),
            Opcode::Bitwise => self.bitwise(),
            Opcode::Permute => self.permute(),
            Opcode::Shift => self.shift(),
            Opcode::MinimumOrMaximum => self.minimum_or_maximum(),
            Opcode::CompareIntegers(comparison, logic) => self.compare_integers(comparison, logic),
            Opcode::CompareFloats(comparison, logic) => self.compare_floats(comparison, logic),
            Opcode::CombinePredicates => self.combine_predicates(),
            Opcode::UnpackPredicates => self.unpack_predicates(),
            Opcode::LoadConstant => self.load_constant(),
            Opcode::Global(mode) => self.access_global(mode),
            Opcode::GlobalToShared => self.copy_bulk(Mode::Read),
            Opcode::Bulk(mode) => self.copy_bulk(mode),
            Opcode::Tensor(mode) => self.copy_tensor(mode),
            Opcode::Local(mode) => self.access_stack(mode),
            Opcode::Shared(mode) => self.access_shared(mode),
            Opcode::ExternalCall => Some(self.call_driver()),
            Opcode::Compute | Opcode::VoteAny => Some(self.scramble().into()),
            _ => None,
        }
    }

    /// A result that is no address. All the inputs are still read, since the parameters among them count as used.
    pub fn scramble(&mut self) -> Value {
        let (mut traits, words) = (Traits::empty(), self.instruction.width.min(2));
        for operand in &self.instruction.inputs {
            let is_constant = matches!(operand.source, Source::Constant { .. });
            for word in 0..if is_constant { 2 } else { words } {
                traits |= self.read(operand, word).scrambled().traits;
            }
        }
        Value::with(traits)
    }

    /// One word of an input, with its sign applied.
    pub fn input(&mut self, position: usize, word: usize) -> Option<Value> {
        let operand = self.instruction.inputs.get(position)?;
        let value = self.read(operand, word);
        let numbers = match operand.sign {
            Sign::Plain if !operand.is_absolute => return Some(value),
            _ if operand.is_absolute || word > 0 || self.instruction.opcode == Opcode::Select => Numbers::Any,
            Sign::Negated => self.machine.sets.map([value], |[number]| number.wrapping_neg()),
            _ => self.machine.sets.map([value], |[number]| !number),
        };
        let distance = if value.pointers.is_empty() { Traits::empty() } else { Traits::DISTANCE };
        Some(Value::with(value.scrambled().traits | distance).holding(numbers))
    }

    /// The same without its sign.
    pub fn read(&mut self, operand: &Operand, word: usize) -> Value {
        let value = match &operand.source {
            Source::Register(None) => Value::number(0),
            Source::Register(Some(register)) => self.state.read(register.plus(word), self.guard),
            Source::Integer(number) => Value::number(number.checked_shr(32 * word as u32).unwrap_or(0) as u32),
            Source::Constant { bank, place } => self.constant(*bank, place, 4 * word as u32, 4),
            Source::BlockIndex(axis) => self.machine.block_index(*axis),
            Source::Window => Value::with(Traits::WINDOW),
            _ => Value::default(),
        };
        if operand.is_part { value.holding(Numbers::Any) } else { value }
    }

    /// The outer `None` means that this input is no predicate.
    pub fn truth(&self, position: usize) -> Option<Option<bool>> {
        Some(self.state.truth(self.instruction.inputs.get(position)?.predicate()?))
    }

    fn select(&mut self, word: usize) -> Option<Value> {
        match self.truth(2)? {
            Some(truth) => self.input(usize::from(!truth), word),
            None => {
                let (one, other) = (self.input(0, word)?, self.input(1, word)?);
                Some(self.machine.sets.join(one, other, false))
            }
        }
    }

    /// A select on an unknown predicate is two guarded moves. Returns false for any other instruction.
    fn select_by_predicate(&mut self) -> bool {
        let Instruction { opcode: Opcode::Select, result: Some(result), width: 1, inputs, .. } = self.instruction
        else {
            return false;
        };
        let predicate = inputs.get(2).and_then(Operand::predicate).filter(|&it| self.state.truth(it).is_none());
        let Some((index, is_negated)) = predicate.and_then(|it| Some((it.index?, it.is_negated))) else { return false };
        if self.guard.is_some() {
            return false;
        }
        let values = [false, true].map(|truth| {
            self.guard = Some((index, truth));
            self.input(usize::from(truth == is_negated), 0).unwrap_or_default()
        });
        self.state.write_either(*result, index, values, &mut self.machine.sets);
        true
    }
}
