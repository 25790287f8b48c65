//! A thread's registers as tracers and core dumps have them.

use frame::arch::x86_64::{Registers, vector_features};
use frame::cpu::UserContext;
use linux_raw_sys::ptrace::AUDIT_ARCH_X86_64;

use super::signal::{EXTENSION_NOTE, LEGACY_SIZE};
use crate::prelude::*;
use crate::process::Thread;

/// How `PTRACE_GET_SYSCALL_INFO` names the architecture.
pub const AUDIT_ARCHITECTURE: u32 = AUDIT_ARCH_X86_64;

/// `struct user_regs_struct`.
type General = [u64; 27];

/// Where `General` has what is no plain register.
const CALL: usize = 15;
const CODE_SEGMENT: usize = 17;
const STACK_SEGMENT: usize = 20;
const FS_BASE: usize = 21;
const GS_BASE: usize = 22;

/// Where `struct user` has the debug registers, and its size, in words.
const DEBUG_REGISTERS: Range<usize> = 106..114;
const USER_WORDS: usize = 114;

/// A group of registers that is read and written as one, by its number as an ELF note.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegisterSet {
    General = 1,
    FloatingPoint = 2,
    Vector = 0x202,
}

impl RegisterSet {
    pub const ALL: [Self; 3] = [Self::General, Self::FloatingPoint, Self::Vector];

    pub fn read(self, thread: &Thread) -> Vec<u8> {
        if self == Self::General {
            return general(thread).as_bytes().into();
        }
        let mut image = thread.context.borrow_mut().save_vector_state();
        image[EXTENSION_NOTE..LEGACY_SIZE].fill(0);
        match self {
            Self::Vector => {
                image[EXTENSION_NOTE..][..8].copy_from_slice(vector_features().as_bytes())
            }
            _ => image.truncate(LEGACY_SIZE),
        }
        image
    }

    /// Sets the registers that `bytes`, which may be fewer than the set has, cover.
    pub fn write(self, thread: &Thread, bytes: &[u8]) -> Result {
        let whole = if self == Self::General { self } else { Self::Vector };
        let mut image = whole.read(thread);
        image.get_mut(..bytes.len()).ok_or(EINVAL)?.copy_from_slice(bytes);
        match self {
            Self::General => set_general(thread, General::read_from_bytes(&image).or(Err(EINVAL))?),
            _ => ensure(thread.context.borrow_mut().restore_vector_state(&image), EINVAL),
        }
    }
}

/// Each plain register, with its place in `General`.
fn placed(registers: &mut Registers) -> impl Iterator<Item = (usize, &mut u64)> {
    const PLACES: [usize; 18] = [9, 8, 7, 6, 3, 2, 1, 0, 14, 13, 4, 5, 12, 10, 11, 19, 16, 18];
    PLACES.into_iter().zip(super::signal::in_order(registers))
}

fn general(thread: &Thread) -> General {
    let (mut words, context): (General, &mut UserContext) =
        (General::default(), &mut thread.context.borrow_mut());
    placed(context.registers_mut()).for_each(|(place, register)| words[place] = *register);
    let [code, .., stack] = super::signal::SEGMENTS.map(u64::from);
    (words[CODE_SEGMENT], words[STACK_SEGMENT]) = (code, stack);
    (words[FS_BASE], words[GS_BASE]) = (context.tls(), context.gs_base());
    words[CALL] = thread.tracing.call.get();
    words
}

/// The segments stay as they are: there is only 64-bit code.
fn set_general(thread: &Thread, words: General) -> Result {
    let is_address = |place: usize| words[place] < frame::space::USER_END as u64;
    ensure(is_address(FS_BASE) && is_address(GS_BASE), EIO)?;
    let mut context = thread.context.borrow_mut();
    placed(context.registers_mut()).for_each(|(place, register)| *register = words[place]);
    context.set_tls(words[FS_BASE]);
    context.set_gs_base(words[GS_BASE]);
    thread.tracing.call.set(words[CALL]);
    Ok(())
}

fn user_word(offset: usize) -> Result<usize> {
    ensure(offset.is_multiple_of(8) && offset / 8 < USER_WORDS, EIO).map(|()| offset / 8)
}

/// The word at `offset` in the `struct user` of a traced thread.
pub fn peek_user(thread: &Thread, offset: usize) -> Result<u64> {
    let (index, tracee) = (user_word(offset)?, thread.tracee().ok_or(ESRCH)?);
    Ok(match DEBUG_REGISTERS.contains(&index) {
        true => tracee.debug_registers.get().read(index - DEBUG_REGISTERS.start),
        false => general(thread).get(index).copied().unwrap_or(0),
    })
}

pub fn poke_user(thread: &Thread, offset: usize, value: u64) -> Result {
    let (index, tracee) = (user_word(offset)?, thread.tracee().ok_or(ESRCH)?);
    if DEBUG_REGISTERS.contains(&index) {
        let changed = tracee.debug_registers.get().with(index - DEBUG_REGISTERS.start, value)?;
        tracee.debug_registers.set(changed);
        return Ok(());
    }
    let mut words = general(thread);
    *words.get_mut(index).ok_or(EIO)? = value;
    set_general(thread, words)
}
