//! Classic BPF, as far as a filter of system calls may use it.

use crate::prelude::*;

pub const MAX_LENGTH: usize = 4096;

/// The words of `struct seccomp_data`.
pub type Input = [u32; 16];

const SCRATCH_WORDS: usize = 16;

/// `struct sock_filter`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Encoded {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

/// Where a value comes from or goes.
#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    Input(usize),
    /// The accumulator, the index, and then the scratch words.
    Register(usize),
}

const ACCUMULATOR: usize = 0;
const INDEX: usize = 1;
const SCRATCH: usize = 2;

#[derive(Clone, Copy)]
enum Instruction {
    Move {
        to: usize,
        from: Operand,
    },
    /// None ends the program with zero, as a division by zero does.
    Compute(fn(u32, u32) -> Option<u32>, Operand),
    /// Skips one of two numbers of instructions, the first if the test holds.
    Jump(fn(u32, u32) -> bool, Operand, [usize; 2]),
    Return(Operand),
}

/// A program that has been checked: it only jumps forwards, and always returns.
pub struct Program(Vec<Instruction>);

impl Program {
    pub fn new(encoded: &[Encoded]) -> Result<Self> {
        let instructions =
            encoded.iter().map(|&it| decode(it).ok_or(EINVAL)).collect::<Result<Vec<_>>>()?;
        let stays_inside = |(left, instruction): (usize, &Instruction)| match instruction {
            Instruction::Jump(.., skips) => skips.iter().all(|&skip| skip < left),
            Instruction::Return(_) => true,
            _ => left > 0,
        };
        ensure(
            !encoded.is_empty() && instructions.iter().rev().enumerate().all(stays_inside),
            EINVAL,
        )?;
        Ok(Self(instructions))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn run(&self, input: &Input) -> u32 {
        let (mut registers, mut next) = ([0; SCRATCH + SCRATCH_WORDS], 0);
        loop {
            let value = |operand| match operand {
                Operand::Constant(constant) => constant,
                Operand::Input(word) => input[word],
                Operand::Register(register) => registers[register],
            };
            match self.0[next] {
                Instruction::Move { to, from } => registers[to] = value(from),
                Instruction::Compute(operation, operand) => {
                    let Some(result) = operation(registers[ACCUMULATOR], value(operand)) else {
                        return 0;
                    };
                    registers[ACCUMULATOR] = result;
                }
                Instruction::Jump(test, operand, skips) => {
                    next += skips[usize::from(!test(registers[ACCUMULATOR], value(operand)))]
                }
                Instruction::Return(operand) => return value(operand),
            }
            next += 1;
        }
    }
}

/// A code's low three bits are its class. For a load the high ones say from where; for the others
/// they are the operation, and bit 3 chooses the index over the constant.
fn decode(Encoded { code, if_true, if_false, constant }: Encoded) -> Option<Instruction> {
    use Instruction::*;
    use Operand::{Constant, Register};
    let (number, code) = (constant as usize, u8::try_from(code).ok()?);
    let scratch = || (number < SCRATCH_WORDS).then_some(SCRATCH + number);
    let operand = if code & 8 == 0 { Constant(constant) } else { Register(INDEX) };
    // Loads and stores have the register in their lowest bit.
    let register = usize::from(code & 1);
    let branch = |test| Jump(test, operand, [if_true, if_false].map(usize::from));
    Some(match (code, code & !8) {
        (0x00 | 0x01, _) => Move { to: register, from: Constant(constant) },
        (0x20, _) if number < size_of::<Input>() && number.is_multiple_of(4) => {
            Move { to: ACCUMULATOR, from: Operand::Input(number / 4) }
        }
        (0x60 | 0x61, _) => Move { to: register, from: Register(scratch()?) },
        (0x80 | 0x81, _) => Move { to: register, from: Constant(size_of::<Input>() as u32) },
        (0x02 | 0x03, _) => Move { to: scratch()?, from: Register(register) },
        (0x07, _) => Move { to: INDEX, from: Register(ACCUMULATOR) },
        (0x87, _) => Move { to: ACCUMULATOR, from: Register(INDEX) },
        (0x06, _) => Return(Constant(constant)),
        (0x16, _) => Return(Register(ACCUMULATOR)),
        (0x34, _) if constant == 0 => return None,
        (0x64 | 0x74, _) if constant >= u32::BITS => return None,
        (0x84, _) => Compute(|a, _| Some(a.wrapping_neg()), operand),
        (_, 0x04) => Compute(|a, b| Some(a.wrapping_add(b)), operand),
        (_, 0x14) => Compute(|a, b| Some(a.wrapping_sub(b)), operand),
        (_, 0x24) => Compute(|a, b| Some(a.wrapping_mul(b)), operand),
        (_, 0x34) => Compute(u32::checked_div, operand),
        (_, 0x44) => Compute(|a, b| Some(a | b), operand),
        (_, 0x54) => Compute(|a, b| Some(a & b), operand),
        (_, 0x64) => Compute(|a, b| Some(a.wrapping_shl(b)), operand),
        (_, 0x74) => Compute(|a, b| Some(a.wrapping_shr(b)), operand),
        (_, 0xa4) => Compute(|a, b| Some(a ^ b), operand),
        (0x05, _) => Jump(|_, _| true, operand, [number; 2]),
        (_, 0x15) => branch(|a, b| a == b),
        (_, 0x25) => branch(|a, b| a > b),
        (_, 0x35) => branch(|a, b| a >= b),
        (_, 0x45) => branch(|a, b| a & b != 0),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn any_program_is_refused_or_returns() {
        let (mut random, mut accepted) = (Random::new(20), 0);
        for _ in 0..20_000 {
            let mut small = |bound| random.below(bound) as u8;
            let mut any = || Encoded {
                code: small(0xb0).into(),
                if_true: small(3),
                if_false: small(3),
                constant: small(70).into(),
            };
            let mut encoded = Vec::from_iter(
                core::iter::repeat_with(&mut any).filter(|&it| decode(it).is_some()).take(5),
            );
            encoded.push(Encoded { code: 0x16, ..any() });
            accepted +=
                usize::from(Program::new(&encoded).map(|program| program.run(&[7; 16])).is_ok());
        }
        assert!((1000..20_000).contains(&accepted), "{accepted} were accepted");
    }
}
