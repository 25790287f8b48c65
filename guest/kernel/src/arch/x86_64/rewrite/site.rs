//! Finding room for a five-byte jump at a two-byte instruction.
//!
//! Each change replaces one whole instruction by code that has the same effect. So a jump to any
//! instruction stays valid, and so does a thread that has stopped at any. There are two ways:
//!
//! ```text
//! mov eax, 257   jmp stub              syscall         jmp short 1f
//! mov rsi, rbx   mov rsi, rbx          ...             ...
//! syscall        syscall               nop (7 bytes)   jmp short 2f
//!                                                   1: jmp stub
//!                                                   2:
//! ```
//!
//! In the first, the stub starts with a copy of what lies between the jump and the site.
//!
//! Data among the code can mislead any decoder. So what gives way must also be of a few usual forms,
//! and a constant that it loads must have been in its register when the site trapped.

use frame::arch::x86_64::Registers;

use super::decode::{self, Instruction, Kind};
use crate::prelude::*;

/// The length of `syscall` and of `cpuid`.
pub const SITE_LENGTH: usize = 2;
pub const JUMP: u8 = 0xe9;
pub const JUMP_LENGTH: usize = 5;
const SHORT_JUMP: u8 = 0xeb;
/// Padding that has room for a jump, and for a short one over it.
const ROOM: usize = 2 + JUMP_LENGTH;
const FUNCTION_ALIGNMENT: usize = 16;
/// The most code that a stub has a copy of.
pub const MOST_MOVED: usize = 19;

/// How much of the code on each side of a site is looked at: twice as far as a short jump goes.
pub const REACH: usize = 256;

/// Some of a file's own bytes, and the address of the first.
pub struct Excerpt {
    pub bytes: Vec<u8>,
    pub start: usize,
}

/// The low halves of the registers at a site, in the order in which instructions number them.
#[derive(Clone, Copy, Default)]
pub struct Witness(pub [u32; 16]);

impl Witness {
    pub fn of(registers: &Registers) -> Self {
        let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = *registers;
        let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
        let all = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
        Self(all.map(|register| register as u32))
    }

    /// Whether these bytes, which decode as one instruction, are surely that.
    fn confirms(&self, instruction: &[u8]) -> bool {
        let holds = |register: u8, constant| self.0[usize::from(register)].as_bytes() == constant;
        match instruction {
            [load @ 0xb8..=0xbf, constant @ ..] => holds(load & 7, constant),
            [0x41, load @ 0xb8..=0xbf, constant @ ..] => holds(8 | load & 7, constant),
            [0x48, 0xc7, load @ 0xc0..=0xc7, constant @ ..] => holds(load & 7, constant),
            // A store to the stack, as musl has before each call that can be cancelled.
            [0x48 | 0x4c, 0x89, operands, 0x24, _] => operands & 0xc7 == 0x44,
            _ => false,
        }
    }
}

/// How a site is led to its stub.
#[derive(Clone, Debug, PartialEq)]
pub struct Detour {
    pub site: usize,
    /// The instruction that gives way to the jump.
    pub room: Range<usize>,
    pub is_in_padding: bool,
}

impl Excerpt {
    pub fn get(&self, range: Range<usize>) -> Option<&[u8]> {
        self.bytes.get(range.start.checked_sub(self.start)?..range.end - self.start)
    }

    /// Finds a detour for the instruction at `site`. It changes only addresses that `is_free` allows.
    pub fn plan(
        &self,
        site: usize,
        witness: Witness,
        is_free: impl Fn(Range<usize>) -> bool,
    ) -> Option<Detour> {
        let (before, from_site) = self.bytes.split_at_checked(site - self.start)?;
        let mut known = decode::backwards(before, self.start);
        let bytes = |it: &Instruction| &before[it.range.start - self.start..][..it.range.len()];
        // Compilers hardly ever use this opcode, and data is full of it.
        if known.iter().any(|it| bytes(it)[0] == 0) {
            return None;
        }
        let movable =
            |it: &&Instruction| it.kind == Kind::Movable && site - it.range.start <= MOST_MOVED;
        if let Some(Instruction { range, .. }) =
            known.iter().rev().take_while(movable).find(|it| witness.confirms(bytes(it)))
            && is_free(range.start..site)
        {
            return Some(Detour { site, room: range.clone(), is_in_padding: false });
        }

        known.extend(decode::forwards(from_site, site));
        let nops = known.iter().filter(|it| it.kind == Kind::Padding);
        // Some linkers fill the way from a function's end to the next one's start with breakpoints. A
        // table of the same bytes would start at a round address.
        let after_returns = known.split(|it| it.kind == Kind::Return).skip(1);
        let breakpoints = after_returns.filter_map(|rest| {
            let last = rest.iter().take_while(|it| it.kind == Kind::Breakpoint).last()?;
            let Range { start, end } = rest[0].range.start..last.range.end;
            let is_filling = !start.is_multiple_of(8) && end.is_multiple_of(FUNCTION_ALIGNMENT);
            (is_filling && end - start >= ROOM).then(|| end - ROOM..end)
        });
        let room = (nops.map(|it| it.range.clone()).chain(breakpoints))
            .filter(|it| short_jump(site, it.start + 2).is_some() && is_free(it.clone()))
            .min_by_key(|it| it.start.abs_diff(site))?;
        is_free(site..site + SITE_LENGTH).then_some(Detour { site, room, is_in_padding: true })
    }
}

impl Detour {
    /// The address of the jump to the stub.
    pub fn jump(&self) -> usize {
        self.room.start + if self.is_in_padding { 2 } else { 0 }
    }

    /// The code that the jump passes over, and that the stub must run instead.
    pub fn moved(&self) -> Range<usize> {
        (if self.is_in_padding { self.site } else { self.room.start })..self.site
    }

    /// The bytes to write, and where, for a stub at `stub`.
    pub fn changes(&self, stub: usize) -> Vec<(usize, Vec<u8>)> {
        let hop = |at, to| (at, short_jump(at, to).expect("the plan is within reach").into());
        let mut changes = vec![(self.jump(), relative(&[JUMP], self.jump(), stub))];
        if self.is_in_padding {
            changes.extend([hop(self.site, self.jump()), hop(self.room.start, self.room.end)]);
        }
        changes
    }
}

/// An instruction at `at` whose last operand is `target`, which is within 2 GiB.
pub fn relative(opcode: &[u8], at: usize, target: usize) -> Vec<u8> {
    let distance = target.wrapping_sub(at + opcode.len() + size_of::<u32>()) as u32;
    [opcode, &distance.to_le_bytes()].concat()
}

fn short_jump(at: usize, to: usize) -> Option<[u8; 2]> {
    Some([SHORT_JUMP, i8::try_from(to.wrapping_sub(at + 2) as isize).ok()? as u8])
}
