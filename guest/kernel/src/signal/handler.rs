//! The frame that a handler finds on its stack, laid out as x86-64 Linux has it.

use frame::cpu::{self, Registers};

use super::{Action, Info, SignalSet};
use crate::prelude::*;
use crate::process::Thread;

/// Functions may use this much below the stack pointer without moving it.
const RED_ZONE: usize = 128;
/// Where, in the legacy part of an XSAVE image, Linux says that more follows.
const EXTENSION_NOTE: usize = 464;
const EXTENSION_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;
const LEGACY_SIZE: usize = 512;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// CS, GS, FS and SS of every 64-bit program.
const SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// The trap, direction and resume flags, which a handler starts without.
const CLEARED_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 16;

/// `stack_t`. A size of zero means none.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AlternateStack {
    base: usize,
    flags: u32,
    _padding: u32,
    size: usize,
}

impl AlternateStack {
    fn holds(&self, pointer: usize) -> bool {
        pointer > self.base && pointer - self.base <= self.size
    }

    fn is_in_use(&self, stack_pointer: usize) -> bool {
        self.flags & SS_AUTODISARM == 0 && self.holds(stack_pointer)
    }
}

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

fn in_order(registers: &mut Registers) -> [&mut u64; 18] {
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

impl Thread {
    /// The alternate stack, as `sigaltstack` reports it.
    pub fn alternate_stack(&self) -> AlternateStack {
        let mut stack = self.signals.alternate_stack.get();
        stack.flags |= match stack.size {
            0 => SS_DISABLE,
            _ if stack.is_in_use(self.stack_pointer()) => SS_ONSTACK,
            _ => 0,
        };
        stack
    }

    pub fn set_alternate_stack(&self, new: AlternateStack) -> Result {
        ensure(!self.signals.alternate_stack.get().is_in_use(self.stack_pointer()), EPERM)?;
        self.signals.alternate_stack.set(match new.flags & !SS_AUTODISARM {
            SS_DISABLE => AlternateStack::default(),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ as usize => return Err(ENOMEM),
            0 | SS_ONSTACK => AlternateStack { flags: new.flags & SS_AUTODISARM, ..new },
            _ => return Err(EINVAL),
        });
        Ok(())
    }

    /// Saves the program's state on its stack, and has it go on in the handler.
    pub(super) fn enter_handler(&self, info: &Info, action: &Action, mask: SignalSet) -> Result {
        ensure(action.has(SA_RESTORER), EFAULT)?;
        let (alternate, stack_pointer) = (self.signals.alternate_stack.get(), self.stack_pointer());
        let is_on_alternate = alternate.is_in_use(stack_pointer);
        let switches = action.has(SA_ONSTACK) && alternate.size != 0 && !is_on_alternate;
        let top = if switches {
            alternate.base.wrapping_add(alternate.size)
        } else {
            stack_pointer.wrapping_sub(RED_ZONE)
        };

        let image = self.vector_image();
        let vector_state = top.wrapping_sub(image.len()) & !63;
        // As after a call: the return address lies just below a multiple of 16.
        let address = (vector_state.wrapping_sub(size_of::<Frame>()) & !15).wrapping_sub(8);
        ensure(alternate.holds(address) || !(switches || is_on_alternate), EFAULT)?;
        let mut registers = *self.context.borrow().registers();
        let trap = self.signals.trap.get();
        let context = Context {
            flags: CONTEXT_FLAGS,
            stack: self.alternate_stack(),
            registers: in_order(&mut registers).map(|register| *register),
            segments: SEGMENTS,
            error: trap.error,
            trap: trap.vector,
            old_mask: mask,
            fault_address: trap.address as u64,
            vector_state,
            mask,
            ..Context::default()
        };
        self.write(vector_state, &image[..])?;
        self.write(
            address,
            &Frame { return_address: action.restorer, context, info: info.padded() },
        )?;
        if alternate.flags & SS_AUTODISARM != 0 {
            self.signals.clear_alternate_stack();
        }

        let mut context = self.context.borrow_mut();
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

    /// Goes back to the state in the frame of the handler that has just returned.
    pub fn leave_handler(&self) -> Result {
        let saved: Context = self.read(self.stack_pointer())?;
        if saved.vector_state == 0 {
            self.context.borrow_mut().reset_vector_state();
        } else {
            let is_extended = self.read::<u32>(saved.vector_state.wrapping_add(EXTENSION_NOTE))?
                == EXTENSION_MAGIC;
            let size = if is_extended { cpu::vector_state_size() } else { LEGACY_SIZE };
            let image = self.memory().read_array::<u8>(saved.vector_state, size)?;
            ensure(self.context.borrow_mut().restore_vector_state(&image), EFAULT)?;
        }
        for (register, value) in
            in_order(self.context.borrow_mut().registers_mut()).into_iter().zip(saved.registers)
        {
            *register = value;
        }
        self.set_signal_mask(saved.mask);
        // Linux too ignores a stack that cannot be set.
        let _ = self.set_alternate_stack(saved.stack);
        Ok(())
    }

    /// The floating-point and vector registers, with the notes by which Linux describes them.
    fn vector_image(&self) -> Vec<u8> {
        let mut image = self.context.borrow_mut().save_vector_state();
        let (size, features) = (image.len() as u32, cpu::vector_features());
        let note = [EXTENSION_MAGIC, size + 4, features as u32, (features >> 32) as u32, size];
        image[EXTENSION_NOTE..][..size_of_val(&note)].copy_from_slice(note.as_bytes());
        image.extend(END_MAGIC.as_bytes());
        image
    }

    fn stack_pointer(&self) -> usize {
        self.context.borrow().registers().rsp as usize
    }
}
