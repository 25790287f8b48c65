//! The frame that a handler finds on its stack, laid out as x86-64 Linux has it.

use frame::arch::x86_64::{Registers, vector_features, vector_state_size};

use super::trap::Trap;
use crate::prelude::*;
use crate::process::Thread;
use crate::signal::{Action, AlternateStack, Info, SignalSet};

/// Functions may use this much below the stack pointer without moving it.
pub const RED_ZONE: usize = 128;
/// Where, in the legacy part of an XSAVE image, Linux says that more follows.
pub(super) const EXTENSION_NOTE: usize = 464;
const EXTENSION_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;
pub(super) const LEGACY_SIZE: usize = 512;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// CS, GS, FS and SS of every 64-bit program.
pub(super) const SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// The trap, direction and resume flags, which a handler starts without.
const CLEARED_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 16;

/// `ucontext_t`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: usize,
    stack: AlternateStack,
    registers: [u64; 18],
    segments: [u16; 4],
    error: u64,
    trap: u64,
    old_mask: SignalSet,
    fault_address: u64,
    vector_state: usize,
    reserved: [u64; 8],
    mask: SignalSet,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: usize,
    context: Context,
    info: [u8; 128],
}

pub(super) fn in_order(registers: &mut Registers) -> [&mut u64; 18] {
    let Registers {
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rdi,
        rsi,
        rbp,
        rbx,
        rdx,
        rax,
        rcx,
        rsp,
        rip,
        rflags,
    } = registers;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags]
}

/// What a handler's frame holds besides the registers.
pub struct SignalFrame {
    /// The mask and the alternate stack to go back to.
    pub mask: SignalSet,
    pub stack: AlternateStack,
}

impl SignalFrame {
    /// Saves the thread's state below `top`, and has it go on in the handler. It fails unless the
    /// frame's lowest address `fits`.
    pub fn push(
        self,
        thread: &Thread,
        top: usize,
        fits: impl FnOnce(usize) -> bool,
        info: &Info,
        action: &Action,
    ) -> Result {
        ensure(action.has(SA_RESTORER), EFAULT)?;
        let image = vector_image(thread);
        let vector_state = top.wrapping_sub(image.len()) & !63;
        // As after a call: the return address lies just below a multiple of 16.
        let address = (vector_state.wrapping_sub(size_of::<Frame>()) & !15).wrapping_sub(8);
        ensure(fits(address), EFAULT)?;
        let mut registers = *thread.context.borrow().registers();
        let trap: Trap = thread.signals.trap.get();
        let context = Context {
            flags: CONTEXT_FLAGS,
            stack: self.stack,
            registers: in_order(&mut registers).map(|register| *register),
            segments: SEGMENTS,
            error: trap.error,
            trap: trap.vector,
            old_mask: self.mask,
            fault_address: trap.address as u64,
            vector_state,
            mask: self.mask,
            ..Context::default()
        };
        thread.write(vector_state, &image[..])?;
        thread.write(
            address,
            &Frame { return_address: action.restorer, context, info: info.padded() },
        )?;

        let mut context = thread.context.borrow_mut();
        context.reset_vector_state();
        *context.registers_mut() = Registers {
            rip: action.handler as u64,
            rsp: address as u64,
            rdi: info.signal.into(),
            rsi: (address + core::mem::offset_of!(Frame, info)) as u64,
            rdx: (address + core::mem::offset_of!(Frame, context)) as u64,
            rax: 0,
            rflags: registers.rflags & !CLEARED_FLAGS,
            ..registers
        };
        Ok(())
    }

    /// Gives the thread the registers in the frame of the handler that has just returned.
    pub fn pop(thread: &Thread) -> Result<Self> {
        let address = thread.context.borrow().stack_pointer();
        let saved: Context = thread.read(address)?;
        if saved.vector_state == 0 {
            thread.context.borrow_mut().reset_vector_state();
        } else {
            let note: u32 = thread.read(saved.vector_state.wrapping_add(EXTENSION_NOTE))?;
            let size = if note == EXTENSION_MAGIC { vector_state_size() } else { LEGACY_SIZE };
            let image = thread.memory().read_array::<u8>(saved.vector_state, size)?;
            ensure(thread.context.borrow_mut().restore_vector_state(&image), EFAULT)?;
        }
        let mut context = thread.context.borrow_mut();
        for (register, value) in in_order(context.registers_mut()).into_iter().zip(saved.registers)
        {
            *register = value;
        }
        Ok(Self { mask: saved.mask, stack: saved.stack })
    }
}

/// The floating-point and vector registers, with the notes by which Linux describes them.
fn vector_image(thread: &Thread) -> Vec<u8> {
    let mut image = thread.context.borrow_mut().save_vector_state();
    let (size, features) = (image.len() as u32, vector_features());
    let note = [EXTENSION_MAGIC, size + 4, features as u32, (features >> 32) as u32, size];
    image[EXTENSION_NOTE..][..size_of_val(&note)].copy_from_slice(note.as_bytes());
    image.extend(END_MAGIC.as_bytes());
    image
}
