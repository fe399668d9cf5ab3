//! The integer instructions that addresses and flags pass through.

use super::step::{Results, Step};
use super::value::{Numbers, Traits, Value};
use crate::knowledge::kernels::sass::listing::{Modifiers, Sign};

/// The bits that `LOP3` and `PLOP3` give: bit `i` of `table` is the result where the inputs' bits spell `i`.
pub fn look_up(table: u64, inputs: [u32; 3]) -> u32 {
    let term =
        |row: u32| (0..3).fold(!0, |bits, at| bits & if row >> (2 - at) & 1 == 1 { inputs[at] } else { !inputs[at] });
    (0..8).filter(|row| table >> row & 1 == 1).fold(0, |bits, row| bits | term(row))
}

/// The difference of two pointers is no address, and with a third it is not known which of them stays.
fn difference(added: Value, subtracted: Value) -> Value {
    let distance = added.distance() | subtracted.distance();
    match subtracted.pointers {
        none if none.is_empty() => Value { traits: added.traits | distance, ..added },
        // An index into one buffer.
        same if same == added.pointers => Value::with(Traits::OPAQUE | distance),
        _ => Value::with(Traits::OPAQUE | Traits::DISTANCE),
    }
}

/// Whether the input at `position` can change what [`look_up`] gives. A mask of 0 leaves nothing of a pointer.
fn matters(table: u64, inputs: [Value; 3], position: usize) -> bool {
    (0..8).any(|choice: u32| {
        let bits = [0, 1, 2].map(|at| inputs[at].known().unwrap_or((choice >> at & 1).wrapping_neg()));
        let mut flipped = bits;
        flipped[position] = !bits[position];
        look_up(table, bits) != look_up(table, flipped)
    })
}

impl Step<'_, '_> {
    fn has(&self, modifiers: Modifiers) -> bool {
        self.instruction.modifiers.intersects(modifiers)
    }

    /// The sum of the predicates among the inputs.
    fn carry(&self) -> Value {
        let carries = (0..self.instruction.inputs.len()).filter_map(|position| self.truth(position));
        carries.map(|carry| carry.map(u32::from)).sum::<Option<u32>>().map_or_else(Value::default, Value::number)
    }

    pub fn add(&mut self) -> Option<Results> {
        let instruction = self.instruction;
        let addends = || instruction.inputs.iter().filter(|operand| operand.predicate().is_none()).take(3);
        let mut results: Results =
            (0..instruction.width).map(|word| self.addresses_of_sum(addends().count(), word)).collect::<Option<_>>()?;
        let (mut values, mut signs) = ([Value::number(0); 4], [Sign::Plain; 4]);
        for (position, operand) in addends().enumerate() {
            (values[position], signs[position]) = (self.read(operand, 0), operand.sign);
        }
        values[3] = self.carry();
        let total = |numbers: [u32; 4]| -> u64 {
            let signed = numbers.into_iter().zip(signs).map(|(number, sign)| match sign {
                Sign::Plain => u64::from(number),
                Sign::Inverted => u64::from(!number),
                Sign::Negated => u64::from(!number) + 1,
            });
            signed.sum()
        };
        let sets = &mut self.machine.sets;
        results.words[0].numbers = sets.map(values, |numbers| total(numbers) as u32);
        let has_carries = instruction.width == 2 || !instruction.result_predicates.is_empty();
        match has_carries.then(|| sets.map(values, |numbers| (total(numbers) >> 32) as u32)) {
            Some(Numbers::One(carries)) if instruction.width == 1 => {
                results.predicates = [Some(carries >= 1), Some(carries >= 2)];
            }
            Some(Numbers::One(carries)) if instruction.width == 2 && signs == [Sign::Plain; 4] => {
                let mut highs = addends().map(|operand| self.read(operand, 1).known());
                let high = highs.try_fold(carries, |sum, high| Some(sum.wrapping_add(high?)));
                results.words[1].numbers = high.map_or(Numbers::Any, Numbers::One);
            }
            _ => {}
        }
        Some(results)
    }

    fn addresses_of_sum(&mut self, addends: usize, word: usize) -> Option<Value> {
        let (mut added, mut subtracted) = (Value::default(), Value::default());
        for operand in self.instruction.inputs.get(..addends)? {
            let value = self.read(operand, word);
            let sum = if operand.sign == Sign::Plain && !operand.is_absolute { &mut added } else { &mut subtracted };
            *sum = self.machine.sets.sum(*sum, value);
        }
        Some(difference(added, subtracted))
    }

    pub fn multiply_add(&mut self) -> Option<Results> {
        let [a, b, c] = [self.input(0, 0)?, self.input(1, 0)?, self.input(2, 0)?];
        let scrambled = Value::with(a.scrambled().traits | b.scrambled().traits);
        let [a_factor, b_factor] =
            if [a, b].iter().any(|it| it.known() == Some(0)) { [Value::number(0); 2] } else { [a, b] };
        let carry = self.carry();
        let low = self.machine.sets.map([a_factor, b_factor, c, carry], |[a, b, c, carry]| {
            a.wrapping_mul(b).wrapping_add(c).wrapping_add(carry)
        });
        if self.has(Modifiers::WIDE | Modifiers::HI) {
            let (c_high, is_unsigned) = (self.input(2, 1)?, self.has(Modifiers::U32));
            let extend = |number: u32| if is_unsigned { u64::from(number) } else { i64::from(number as i32) as u64 };
            let sets = &mut self.machine.sets;
            let high = sets.map([a_factor, b_factor, c, c_high, carry], |[a, b, c, c_high, carry]| {
                let addend = u64::from(c_high) << 32 | u64::from(c);
                (extend(a).wrapping_mul(extend(b)).wrapping_add(addend).wrapping_add(carry.into()) >> 32) as u32
            });
            let scrambled = Value::with(scrambled.traits | c.distance());
            let high = sets.sum(c_high, scrambled).holding(high);
            return Some(if self.has(Modifiers::HI) {
                high.into()
            } else {
                [scrambled.holding(low), high].into_iter().collect()
            });
        }
        let is_one = |position: usize| self.instruction.inputs[position].integer() == Some(1);
        let product = if is_one(1) {
            a
        } else if is_one(0) {
            b
        } else {
            scrambled
        };
        let sum = match &self.instruction.inputs[2] {
            addend if addend.sign == Sign::Plain => self.machine.sets.sum(product, c),
            addend => difference(product, self.read(addend, 0)),
        };
        // As a move, it keeps all that is known.
        let is_move = a_factor.known() == Some(0) && carry.known() == Some(0);
        Some(if is_move { c } else { sum.holding(low) }.into())
    }

    /// `(a << shift) + b`, or with `HI` the high half of that.
    pub fn shift_add(&mut self) -> Option<Results> {
        let [a, b, shift] = [self.input(0, 0)?, self.input(1, 0)?, self.input(2, 0)?];
        let is_exact = self.instruction.modifiers.is_empty() && self.instruction.width == 1;
        let sets = &mut self.machine.sets;
        let low = sets.map([a, b, shift], |[a, b, shift]| a.wrapping_shl(shift).wrapping_add(b));
        // With `HI`, the third input is the high half of what is shifted.
        let scrambled = Value::with(a.scrambled().traits | shift.scrambled().traits);
        let sum = sets.sum(b, scrambled).holding(if is_exact { low } else { Numbers::Any });
        if self.instruction.width == 1 { Some(sum.into()) } else { None }
    }

    /// A pointer survives this, since it is how one is aligned.
    pub fn bitwise(&mut self) -> Option<Results> {
        let (inputs, table) =
            ([self.input(0, 0)?, self.input(1, 0)?, self.input(2, 0)?], self.instruction.inputs.get(3)?.integer()?);
        let is_plain = self.truth(4) == Some(Some(false)) && self.instruction.width == 1;
        let sets = &mut self.machine.sets;
        let numbers = if is_plain { sets.map(inputs, |inputs| look_up(table, inputs)) } else { Numbers::Any };
        let used = (0..3).filter(|&position| matters(table, inputs, position));
        let value = used.fold(Value::default(), |all, position| sets.sum(all, inputs[position])).holding(numbers);
        let is_not_zero = sets.map([value], |[number]| u32::from(number != 0));
        let predicate = Value::default().holding(is_not_zero).known().map(|truth| truth == 1);
        let results = Results { predicates: [predicate, None], ..value.into() };
        (self.instruction.width == 1).then_some(results)
    }

    /// Each nibble of the selector picks one of the eight bytes, or with its top bit that byte's sign.
    pub fn permute(&mut self) -> Option<Results> {
        let inputs @ [low, _, high] = [self.input(0, 0)?, self.input(1, 0)?, self.input(2, 0)?];
        let sets = &mut self.machine.sets;
        let numbers = sets.map(inputs, |[low, selector, high]| {
            let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
                let byte = bytes[(selector >> shift & 7) as usize];
                if selector >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            }))
        });
        let numbers = if self.instruction.modifiers.is_empty() { numbers } else { Numbers::Any };
        Some(sets.either(low, high).holding(numbers).into())
    }

    /// A funnel shift of a pair of registers, which gives one half of the result.
    pub fn shift(&mut self) -> Option<Results> {
        let inputs = [self.input(0, 0)?, self.input(1, 0)?, self.input(2, 0)?];
        let [is_left, is_high, wraps] = [Modifiers::L, Modifiers::HI, Modifiers::W].map(|modifier| self.has(modifier));
        let (is_wide, is_unsigned) =
            (self.has(Modifiers::U64 | Modifiers::S64), self.has(Modifiers::U32 | Modifiers::U64));
        let limit = if is_wide { 64 } else { 32 };
        let numbers = self.machine.sets.map(inputs, |[low, count, high]| {
            let high = if is_unsigned { i128::from(high) } else { i128::from(high as i32) };
            let (pair, count) = (high << 32 | i128::from(low), if wraps { count % limit } else { count.min(limit) });
            ((if is_left { pair << count } else { pair >> count }) >> if is_high { 32 } else { 0 }) as u32
        });
        // A shift by a whole word is a move, by which an unoptimized build takes a pointer apart or puts it together.
        let moved = match (inputs[1].known(), is_left, is_high) {
            (Some(32), false, false) if is_wide => inputs[2],
            (Some(32), true, true) if is_wide => inputs[0],
            _ => Value::default(),
        };
        let scrambled = Value::with(inputs[0].scrambled().traits | inputs[2].scrambled().traits);
        Some(if moved.pointers.is_empty() { scrambled } else { moved }.holding(numbers).into())
    }

    pub fn minimum_or_maximum(&mut self) -> Option<Results> {
        let (scrambled, inputs) = (self.scramble(), [self.input(0, 0)?, self.input(1, 0)?]);
        let (Some(Some(is_minimum)), false) = (self.truth(2), self.has(!Modifiers::U32)) else {
            return Some(scrambled.into());
        };
        let is_unsigned = self.has(Modifiers::U32);
        let numbers = self.machine.sets.map(inputs, |[a, b]| {
            let is_less = if is_unsigned { a < b } else { (a as i32) < b as i32 };
            if is_less == is_minimum { a } else { b }
        });
        Some(scrambled.holding(numbers).into())
    }
}
