//! The descriptor tables. The host has pointed the CPU at them, so ring 3 only fills them in.

use abi::layout::{DIRECT_MAP, GDT, IDT, TSS, TSS_SIZE, selector};
use abi::ring::Shared;

use crate::physical::Physical;

/// One of the stacks to which the CPU switches before it pushes anything. Every gate has one,
/// since compiled code keeps data below its stack pointer, and `syscall` leaves the program's.
#[derive(Clone, Copy)]
pub enum Stack {
    Exception = 1,
    Interrupt = 2,
}

pub fn install_segments(exception_stack: u64, interrupt_stack: u64) {
    let task = DIRECT_MAP + TSS;
    let busy_task = (TSS_SIZE - 1) | (task & 0xff_ffff) << 16 | 0x8b << 40 | (task >> 24) << 56;
    for (selector, descriptor) in [
        (selector::PRIVILEGED_CODE, 0x00af_9b00_0000_ffff),
        (selector::PRIVILEGED_CODE + 8, 0x00cf_9300_0000_ffff),
        (selector::DATA, 0x00cf_f300_0000_ffff),
        (selector::CODE, 0x00af_fb00_0000_ffff),
        (selector::TASK, busy_task),
        (selector::TASK + 8, task >> 32),
    ] {
        Physical.store(GDT + u64::from(selector & !7), descriptor);
    }
    for (stack, top) in [(Stack::Exception, exception_stack), (Stack::Interrupt, interrupt_stack)] {
        Physical.write(TSS + 28 + 8 * stack as u64, &top.to_le_bytes());
    }
    // An I/O bitmap that starts past the segment's end refuses every port.
    Physical.write(TSS + 102, &(TSS_SIZE as u16).to_le_bytes());
}

/// Installs an interrupt gate that an instruction in `ring` may also raise on purpose.
pub fn install_gate(vector: u8, handler: u64, stack: Stack, ring: u64) {
    let low = handler & 0xffff
        | u64::from(selector::PRIVILEGED_CODE) << 16
        | (stack as u64) << 32
        | (0x8e | ring << 5) << 40
        | (handler >> 16) << 48;
    let gate = IDT + 16 * u64::from(vector);
    Physical.store(gate, low);
    Physical.store(gate + 8, handler >> 32);
}
