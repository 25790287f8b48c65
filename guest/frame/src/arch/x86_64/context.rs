//! A thread's user-mode state.
//!
//! Kernel code touches only the integer and XMM registers. The rest of a thread's state stays in
//! the CPU until another thread runs, so a system call does not pay for saving it.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;

use super::vector::Vectors;
use super::{Registers, Saved, segments};
use crate::cpu::{Exception, Stop};
use crate::space::tlb::TLB;
use crate::space::{AddressSpace, USER_END};
use crate::{cpus, host, machine};

/// The flags that a program may set: arithmetic, trap, direction, alignment check and ID.
const USER_FLAGS: u64 = 0x24_0dd5;
/// The interrupt flag, and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;

crate::global! {
    /// Whose lazy state is in the CPU. The copy in memory is then out of date.
    static IN_CPU: RefCell<Weak<RefCell<Lazy>>> = RefCell::default();
}

/// The thread whose lazy state is in a CPU that is letting go of the kernel.
pub(crate) struct InCpu(Weak<RefCell<Lazy>>);

impl InCpu {
    pub fn set_aside() -> Self {
        Self(IN_CPU.take())
    }

    pub fn put_back(self) {
        IN_CPU.replace(self.0);
    }

    /// Saves the state, so that its thread can go on in any CPU.
    pub fn save(self) {
        self.0.upgrade().inspect(|lazy| lazy.borrow_mut().save());
    }
}

/// The state that is switched only when another thread runs.
#[derive(Clone)]
struct Lazy {
    vectors: Vectors,
    /// The FS and GS bases.
    pointers: [u64; 2],
}

impl Lazy {
    fn save(&mut self) {
        self.vectors.save();
        self.pointers = segments::bases();
    }
}

fn is_canonical(address: u64) -> bool {
    ((address << 16) as i64 >> 16) as u64 == address
}

/// Everything in the CPU that belongs to one thread of a program.
pub struct UserContext {
    saved: Saved,
    lazy: Rc<RefCell<Lazy>>,
}

impl UserContext {
    /// A thread about to run its first instruction.
    pub fn new(entry: usize, stack: usize) -> Self {
        let (rip, rsp) = (entry as u64, stack as u64);
        let registers = Registers { rip, rsp, rflags: FIXED_FLAGS, ..Registers::default() };
        Self {
            saved: Saved { registers, ..Saved::default() },
            lazy: Rc::new(RefCell::new(Lazy { vectors: Vectors::clean(), pointers: [0; 2] })),
        }
    }

    /// A thread with the same state.
    pub fn duplicate(&mut self) -> Self {
        self.refresh();
        Self { saved: self.saved.clone(), lazy: Rc::new(RefCell::clone(&self.lazy)) }
    }

    /// The address of the next instruction.
    #[inline]
    pub fn instruction_pointer(&self) -> usize {
        self.saved.registers.rip as usize
    }

    /// The address of the top of the stack.
    #[inline]
    pub fn stack_pointer(&self) -> usize {
        self.saved.registers.rsp as usize
    }

    /// Moves the thread to another stack.
    #[inline]
    pub fn set_stack_pointer(&mut self, value: usize) {
        self.saved.registers.rsp = value as u64;
    }

    /// The integer registers. This and all that follows, but for TLS and [`run`](Self::run), is
    /// particular to x86-64.
    #[inline]
    pub fn registers(&self) -> &Registers {
        &self.saved.registers
    }

    /// The integer registers. No value in them can harm the kernel.
    #[inline]
    pub fn registers_mut(&mut self) -> &mut Registers {
        &mut self.saved.registers
    }

    /// The base of thread-local storage (FS).
    pub fn tls(&mut self) -> u64 {
        self.pointers()[0]
    }

    /// Sets the base of thread-local storage. A value that is no address becomes 0.
    pub fn set_tls(&mut self, value: u64) {
        self.set_pointer(0, value);
    }

    /// The other segment base (GS).
    pub fn gs_base(&mut self) -> u64 {
        self.pointers()[1]
    }

    /// Sets the other segment base. A value that is no address becomes 0.
    pub fn set_gs_base(&mut self, value: u64) {
        self.set_pointer(1, value);
    }

    /// The floating-point and vector registers, as a standard-format XSAVE image of
    /// [`vector_state_size`](super::vector_state_size) bytes.
    pub fn save_vector_state(&mut self) -> Vec<u8> {
        self.refresh();
        self.lazy.borrow().vectors.export(&self.saved.xmm)
    }

    /// Loads an image that the program may have written: a whole one, or the 512 bytes of the
    /// legacy area alone. Returns false, and changes nothing, if the CPU would refuse it.
    pub fn restore_vector_state(&mut self, image: &[u8]) -> bool {
        let Some(vectors) = Vectors::import(image) else { return false };
        self.set_vectors(vectors);
        true
    }

    /// Gives the floating-point and vector registers the values that a new program sees.
    pub fn reset_vector_state(&mut self) {
        self.set_vectors(Vectors::clean());
    }

    /// Runs the thread in `space` until something needs the kernel.
    #[inline]
    pub fn run(&mut self, space: &mut AddressSpace) -> Stop {
        if host::needs_attention() {
            return Stop::Interrupted;
        }
        if let Err(stop) = self.prepare(space) {
            return stop;
        }
        let stop = machine::enter(&mut self.saved);
        self.note(stop)
    }

    /// The same while [other CPUs](crate::cpus) run, which have the kernel meanwhile. They can borrow
    /// both cells, and find the registers as they were at the start.
    pub fn run_beside_others(context: &RefCell<Self>, space: &RefCell<AddressSpace>) -> Stop {
        if let Err(stop) = context.borrow_mut().prepare(&space.borrow()) {
            return stop;
        }
        let mut saved = context.borrow().saved.clone();
        let stop = cpus::run_program(|entry| entry.enter(&mut saved));
        let mut context = context.borrow_mut();
        context.saved = saved;
        context.note(stop)
    }

    /// Readies the CPU, unless the thread must stop before its first instruction.
    #[inline(always)]
    fn prepare(&mut self, space: &AddressSpace) -> Result<(), Stop> {
        let registers = &mut self.saved.registers;
        if registers.rip >= USER_END as u64 {
            return Err(match is_canonical(registers.rip) {
                true => {
                    Stop::PageFault { address: registers.rip as _, write: false, execute: true }
                }
                false => Stop::Exception(Exception::Protection),
            });
        }
        registers.rflags = registers.rflags & USER_FLAGS | FIXED_FLAGS;
        TLB.before_entry(space.root(), registers);
        if cfg!(not(feature = "hosted")) && !self.is_in_cpu() {
            self.take_cpu();
        }
        Ok(())
    }

    #[inline(always)]
    fn note(&mut self, stop: Stop) -> Stop {
        self.saved.registers.rflags = self.saved.registers.rflags & USER_FLAGS | FIXED_FLAGS;
        TLB.after_exit(&stop, &self.saved.registers);
        stop
    }

    #[inline]
    fn is_in_cpu(&self) -> bool {
        IN_CPU.borrow().as_ptr() == Rc::as_ptr(&self.lazy)
    }

    fn take_cpu(&self) {
        InCpu(IN_CPU.replace(Rc::downgrade(&self.lazy))).save();
        let lazy = self.lazy.borrow();
        lazy.vectors.load();
        segments::set_bases(lazy.pointers);
    }

    /// Brings the copy in memory up to date.
    fn refresh(&self) {
        if self.is_in_cpu() {
            self.lazy.borrow_mut().save();
        }
    }

    fn set_vectors(&mut self, vectors: Vectors) {
        self.saved.xmm = vectors.xmm();
        if self.is_in_cpu() {
            vectors.load();
        }
        self.lazy.borrow_mut().vectors = vectors;
    }

    fn pointers(&self) -> [u64; 2] {
        if self.is_in_cpu() { segments::bases() } else { self.lazy.borrow().pointers }
    }

    fn set_pointer(&self, index: usize, value: u64) {
        let mut pointers = self.pointers();
        pointers[index] = if is_canonical(value) { value } else { 0 };
        self.lazy.borrow_mut().pointers = pointers;
        if self.is_in_cpu() {
            segments::set_bases(pointers);
        }
    }
}
