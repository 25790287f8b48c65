//! Entering and leaving a handler, on the thread's own stack or on its alternate one.

use super::{Action, Info, SignalSet};
use crate::arch::{RED_ZONE, SignalFrame};
use crate::prelude::*;
use crate::process::Thread;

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
        let (alternate, stack_pointer) = (self.signals.alternate_stack.get(), self.stack_pointer());
        let is_on_alternate = alternate.is_in_use(stack_pointer);
        let switches = action.has(SA_ONSTACK) && alternate.size != 0 && !is_on_alternate;
        let top = if switches {
            alternate.base.wrapping_add(alternate.size)
        } else {
            stack_pointer.wrapping_sub(RED_ZONE)
        };
        let fits = |address| alternate.holds(address) || !(switches || is_on_alternate);
        SignalFrame { mask, stack: self.alternate_stack() }.push(self, top, fits, info, action)?;
        if alternate.flags & SS_AUTODISARM != 0 {
            self.signals.clear_alternate_stack();
        }
        Ok(())
    }

    /// Goes back to the state in the frame of the handler that has just returned.
    pub fn leave_handler(&self) -> Result {
        let SignalFrame { mask, stack } = SignalFrame::pop(self)?;
        self.set_signal_mask(mask);
        // Linux too ignores a stack that cannot be set.
        let _ = self.set_alternate_stack(stack);
        Ok(())
    }

    fn stack_pointer(&self) -> usize {
        self.context.borrow().stack_pointer()
    }
}
