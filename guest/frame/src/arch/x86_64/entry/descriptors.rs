//! A CPU's descriptor tables. The host points the CPU at them, so ring 3 only fills them in.

use core::ptr;

use abi::layout::{GDT, IDT, IDT_SIZE, TSS, TSS_SIZE, selector};

/// One of the stacks to which the CPU switches before it pushes anything. Every gate has one,
/// since compiled code keeps data below its stack pointer, and `syscall` leaves the program's.
#[derive(Clone, Copy)]
pub enum Stack {
    Exception = 1,
    Interrupt = 2,
}

/// The three tables, which lie as far apart as the first CPU's do.
#[derive(Clone, Copy)]
pub struct Descriptors(u64);

impl Descriptors {
    pub const SIZE: usize = (IDT + IDT_SIZE - GDT) as usize;

    /// Those at this virtual address, whose [`SIZE`](Self::SIZE) bytes must be theirs alone.
    pub(super) fn at(address: u64) -> Self {
        Self(address)
    }

    pub fn install_segments(self, exception_stack: u64, interrupt_stack: u64) {
        let task = self.0 + (TSS - GDT);
        let busy_task = (TSS_SIZE - 1) | (task & 0xff_ffff) << 16 | 0x8b << 40 | (task >> 24) << 56;
        for (selector, descriptor) in [
            (selector::PRIVILEGED_CODE, 0x00af_9b00_0000_ffff),
            (selector::PRIVILEGED_CODE + 8, 0x00cf_9300_0000_ffff),
            (selector::DATA, 0x00cf_f300_0000_ffff),
            (selector::CODE, 0x00af_fb00_0000_ffff),
            (selector::TASK, busy_task),
            (selector::TASK + 8, task >> 32),
        ] {
            self.store(GDT + u64::from(selector & !7), descriptor);
        }
        for (stack, top) in
            [(Stack::Exception, exception_stack), (Stack::Interrupt, interrupt_stack)]
        {
            self.store(TSS + 28 + 8 * stack as u64, top);
        }
        // An I/O bitmap that starts past the segment's end refuses every port.
        self.store(TSS + 96, TSS_SIZE << 48);
    }

    /// Installs an interrupt gate that an instruction in `ring` may also raise on purpose.
    pub fn install_gate(self, vector: u8, handler: u64, stack: Stack, ring: u64) {
        let low = handler & 0xffff
            | u64::from(selector::PRIVILEGED_CODE) << 16
            | (stack as u64) << 32
            | (0x8e | ring << 5) << 40
            | (handler >> 16) << 48;
        let gate = IDT + 16 * u64::from(vector);
        self.store(gate, low);
        self.store(gate + 8, handler >> 32);
    }

    /// Writes the word that the first CPU has at the physical address `place`.
    fn store(self, place: u64, word: u64) {
        /// The task-state segment has words at odd places.
        #[repr(C, packed)]
        struct Unaligned(u64);
        let pointer = ptr::with_exposed_provenance_mut((self.0 + (place - GDT)) as usize);
        // SAFETY: the word lies within the tables, to which no reference points.
        unsafe { ptr::write_volatile(pointer, Unaligned(word)) }
    }
}
