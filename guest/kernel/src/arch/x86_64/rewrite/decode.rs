//! Finding where instructions start, around one that is known.
//!
//! Instructions cannot be read backwards. But they are at most 15 bytes long, so among 15 decodings
//! that start at consecutive bytes, well before the known one, one is the true one. What all those
//! that arrive at it agree on is therefore so, unless data lies between. For that case,
//! [`site`](super::site) asks for more evidence.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::Opcode::*;
use yaxpeax_x86::long_mode::{self, InstDecoder, Operand, RegSpec};

use crate::prelude::*;

const LONGEST: usize = 15;

/// An instruction, at these addresses.
#[derive(Clone, PartialEq)]
pub struct Instruction {
    pub range: Range<usize>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The long kind of `nop` that assemblers pad with.
    Padding,
    Breakpoint,
    Return,
    /// It does the same at any address, and then goes on to the next.
    Movable,
    Other,
}

/// The instructions at the end of `code`, which lies at `start`, that no way of decoding it disputes.
pub fn backwards(code: &[u8], start: usize) -> Vec<Instruction> {
    let decodings = (0..LONGEST.min(code.len()))
        .map(|skipped| Vec::from_iter(forwards(&code[skipped..], start + skipped)))
        .filter(|all| all.last().is_some_and(|last| last.range.end == start + code.len()));
    let shared_end = |mut one: Vec<_>, other: Vec<_>| {
        let shared = one.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
        one.split_off(one.len() - shared)
    };
    decodings.reduce(shared_end).unwrap_or_default()
}

/// The instructions of `code`, which lies at `start`, up to the first bytes that are none.
pub fn forwards(mut code: &[u8], mut start: usize) -> impl Iterator<Item = Instruction> {
    core::iter::from_fn(move || {
        let instruction = InstDecoder::default().decode_slice(code).ok()?;
        let bytes = code.split_off(..instruction.len().to_const() as usize)?;
        start += bytes.len();
        Some(Instruction { range: start - bytes.len()..start, kind: kind(&instruction, bytes) })
    })
}

fn kind(instruction: &long_mode::Instruction, bytes: &[u8]) -> Kind {
    let is_relative = |index| match instruction.operand(index) {
        Operand::MemDeref { base } | Operand::Disp { base, .. } => {
            base == RegSpec::rip() || base == RegSpec::eip()
        }
        _ => false,
    };
    let opcode = bytes.iter().skip_while(|&&byte| matches!(byte, 0x2e | 0x66));
    match instruction.opcode() {
        // Other encodings that do nothing are hints, which a newer CPU may give a meaning.
        NOP if opcode.take(2).eq(&[0x0f, 0x1f]) && bytes.ends_with(&[0; 4]) => Kind::Padding,
        RETURN => Kind::Return,
        INT if bytes.len() == 1 => Kind::Breakpoint,
        MOV | MOVZX | MOVSX | MOVSXD | MOVUPS | MOVAPS | LEA | ADD | SUB | AND | OR | XOR
            if !(0..instruction.operand_count()).any(is_relative) =>
        {
            Kind::Movable
        }
        _ => Kind::Other,
    }
}
