//! The CPU's account of a fault, and the signal that Linux raises for each exception.

use frame::cpu::{Exception, UserContext};

use crate::mm::{Fault, Intent};
use crate::prelude::*;
use crate::signal::Info;

/// The CPU's account of a thread's last fault, which handlers find in their context.
#[derive(Clone, Copy, Default)]
pub struct Trap {
    pub(super) vector: u64,
    pub(super) error: u64,
    pub(super) address: usize,
}

impl Trap {
    /// For an access that cannot be satisfied.
    pub fn of_page_fault(fault: Fault, address: usize, intent: Intent) -> Self {
        const VECTOR: u64 = 14;
        const PRESENT: u64 = 1;
        const WRITE: u64 = 1 << 1;
        const USER: u64 = 1 << 2;
        const FETCH: u64 = 1 << 4;
        let access = match intent {
            Intent::Read => 0,
            Intent::Write => WRITE,
            Intent::Execute => FETCH,
        };
        let error = USER | access | if fault == Fault::Forbidden { PRESENT } else { 0 };
        Self { vector: VECTOR, error, address }
    }

    /// For an instruction that the CPU refused, along with the signal that it raises.
    pub fn of_exception(exception: Exception, context: &mut UserContext) -> (Self, Info) {
        let instruction = context.instruction_pointer();
        let here = |signal, code| Info::from_fault(signal, code, instruction);
        let (vector, info) = match exception {
            Exception::Divide => (0, here(SIGFPE, FPE_INTDIV)),
            Exception::Debug => (1, here(SIGTRAP, TRAP_TRACE)),
            Exception::Breakpoint => (3, Info::from_kernel(SIGTRAP)),
            Exception::InvalidInstruction => (6, here(SIGILL, ILL_ILLOPN)),
            Exception::Protection => (13, Info::from_kernel(SIGSEGV)),
            Exception::Alignment => (17, Info::from_fault(SIGBUS, BUS_ADRALN, 0)),
            Exception::FloatingPoint => {
                let (vector, code) = floating_cause(&context.save_vector_state());
                (vector, here(SIGFPE, code))
            }
        };
        (Self { vector, ..Self::default() }, info)
    }
}

/// The vector and `FPE_` code of the exception that is flagged, and not masked, in an XSAVE image.
fn floating_cause(image: &[u8]) -> (u64, u32) {
    /// The flag of each exception in both units, the most serious first.
    const CODES: [(u16, u32); 5] = [
        (0x01, FPE_FLTINV),
        (0x04, FPE_FLTDIV),
        (0x08, FPE_FLTOVF),
        (0x12, FPE_FLTUND),
        (0x20, FPE_FLTRES),
    ];
    let [control, status, sse] =
        [0, 2, 24].map(|at| u16::from_le_bytes([image[at], image[at + 1]]));
    let cause = |(vector, raised): (u64, u16)| {
        CODES.iter().find(|(flags, _)| raised & flags != 0).map(|&(_, code)| (vector, code))
    };
    let units = [(16, status & !control), (19, sse & !(sse >> 7))];
    units.into_iter().find_map(cause).unwrap_or((19, FPE_FLTUNK))
}
