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

use super::decode::{self, Instruction, Kind};
use crate::prelude::*;

/// The length of `syscall` and of `cpuid`.
pub const SITE_LENGTH: usize = 2;
pub const JUMP: u8 = 0xe9;
pub const JUMP_LENGTH: usize = 5;
const SHORT_JUMP: u8 = 0xeb;
/// Padding that has room for a jump, and for a short one over it.
const ROOM: usize = 2 + JUMP_LENGTH;
/// The most code that a stub has a copy of.
pub const MOST_MOVED: usize = 19;

/// How much of the code on each side of a site is looked at: twice as far as a short jump goes.
pub const REACH: usize = 256;

/// Some of a file's own bytes, and the address of the first.
pub struct Excerpt {
    pub bytes: Vec<u8>,
    pub start: usize,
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
    pub fn plan(&self, site: usize, is_free: impl Fn(Range<usize>) -> bool) -> Option<Detour> {
        let (before, from_site) = self.bytes.split_at_checked(site - self.start)?;
        let mut known = decode::backwards(before, self.start);
        let movable =
            |it: &&Instruction| it.kind == Kind::Movable && site - it.range.start <= MOST_MOVED;
        if let Some(Instruction { range, .. }) =
            known.iter().rev().take_while(movable).find(|it| it.range.len() >= JUMP_LENGTH)
            && is_free(range.start..site)
        {
            return Some(Detour { site, room: range.clone(), is_in_padding: false });
        }

        known.extend(decode::forwards(from_site, site));
        let nops = known.iter().filter(|it| it.kind == Kind::Padding && it.range.len() >= ROOM);
        // Of a long run of breakpoints, which is how some linkers pad, only the first could be run.
        let breakpoints = known.chunk_by(|one, next| one.kind == next.kind).filter_map(|run| {
            let Instruction { range, kind } = run.last()?;
            (*kind == Kind::Breakpoint && run.len() > ROOM).then(|| range.end - ROOM..range.end)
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
