//! Whatever names a register or an instruction.
//!
//! The rest of the frame uses only the names below, which another architecture would supply too. A
//! kernel needs [`cpu`](crate::cpu) alone, except in its own `arch` module.

pub mod x86_64;

#[cfg(feature = "hosted")]
pub(crate) use x86_64::Saved;
pub use x86_64::UserContext;
pub(crate) use x86_64::{InCpu, Registers};
#[cfg(not(feature = "hosted"))]
pub(crate) use x86_64::{
    entry::{Entry, enter, init, jump_entry, load_root},
    instructions::{caller_frame, frame_pointer, prefault_entry, ticks, write_doorbell},
};
