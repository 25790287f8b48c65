//! Several CPUs, of which one at a time runs the kernel.
//!
//! A CPU holds the kernel's lock except while it runs a program or rests. So the kernel's data needs no
//! other locks, and its statics describe the CPU that holds this one. Until a second CPU is
//! [woken](wake) the lock is never touched, and after a restore there is again only the first.
//!
//! The CPU that holds the lock can *recall* another from its program. That one then waits for the
//! lock, so its program stands still for as long as the first needs, as if there were one CPU.
//!
//! A CPU without the lock uses the page tables of the thread that it runs, or else the kernel's own.
//! So no table that it depends on can be freed.

mod lock;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use abi::control;
pub use abi::control::MAX_CPUS;
use abi::doorbell::Call;
use abi::ring::Shared;

use crate::arch::InCpu;
use crate::clock;
use crate::machine::{self, Entry};
use crate::physical::Physical;
use crate::space::tlb::TLB;

/// A bit for each of some CPUs.
pub type CpuSet = u64;

crate::global! {
    static STATE: State = State::default();
}

#[derive(Default)]
struct State {
    /// The CPU that holds the lock.
    current: Cell<u32>,
    /// Those that have been started since the last resume, but for the first.
    started: Cell<CpuSet>,
    /// Those that rest, and have not been woken.
    resting: Cell<CpuSet>,
    /// Those that have been woken, and have yet to take the lock.
    waking: Cell<CpuSet>,
    /// Each that has ever been started.
    all: RefCell<Vec<&'static Cpu>>,
    main: Cell<Option<fn() -> !>>,
}

/// What one CPU knows of another.
struct Cpu {
    number: u32,
    signals: &'static Signals,
    entry: Entry,
    /// The root of its tables while it has a program to go back to, and otherwise 0.
    root: Cell<u64>,
    /// Whether it may have outdated translations of that program's addresses, and of the kernel's.
    is_stale: Cell<bool>,
    is_kernel_stale: Cell<bool>,
    /// While it rests, it uses none of its stack below this address.
    stack_floor: Cell<usize>,
}

/// What a CPU uses without the lock.
#[derive(Default)]
#[repr(align(64))]
struct Signals {
    /// Keeps it from its program, and ends its rest. The first CPU has the host's flag instead.
    attention: AtomicU64,
    is_in_program: AtomicBool,
    is_asleep: AtomicBool,
}

impl Cpu {
    fn has_attention(&self) -> bool {
        match self.number {
            0 => crate::host::needs_attention(),
            _ => self.signals.attention.load(SeqCst) != 0,
        }
    }

    /// Sets the flag, and has the host get it out of its program or its sleep.
    fn alert(&self) {
        if self.number == 0 {
            Physical.store(control!(attention), 1);
        }
        self.signals.attention.store(1, SeqCst);
        if self.signals.is_in_program.load(SeqCst) || self.signals.is_asleep.load(SeqCst) {
            machine::ring(Call::WakeCpu, self.number.into());
        }
    }
}

fn find(number: u32) -> Option<&'static Cpu> {
    STATE.all.borrow().iter().copied().find(|cpu| cpu.number == number)
}

fn own() -> &'static Cpu {
    find(current()).expect("every CPU that runs beside another has a record")
}

/// How many CPUs the guest may use. It can change at a resume.
#[inline]
pub fn count() -> u32 {
    (Physical.load(control!(cpus)) as u32).max(1)
}

/// All of those.
pub fn all() -> CpuSet {
    CpuSet::MAX >> (CpuSet::BITS - count().min(MAX_CPUS))
}

/// The number of the CPU that is running this.
#[inline]
pub fn current() -> u32 {
    STATE.current.get()
}

/// Whether any CPU but the first has been started.
#[inline]
pub fn are_several() -> bool {
    STATE.started.get() != 0
}

/// The CPUs that have yet to be started.
pub fn unstarted() -> CpuSet {
    all() & !(STATE.started.get() | 1)
}

/// Those that [`rest`].
pub fn resting() -> CpuSet {
    STATE.resting.get()
}

/// Those that have been woken, and will soon look for work.
pub fn waking() -> CpuSet {
    STATE.waking.get()
}

/// Whether every other CPU rests or has not been started.
pub fn is_alone() -> bool {
    (STATE.started.get() | 1) & !resting() == 1 << current()
}

/// Has further CPUs start in `main`.
pub fn set_main(main: fn() -> !) {
    STATE.main.set(Some(main));
}

/// Ends a CPU's rest, or starts it unless there is no RAM for that. A first start changes the
/// [entry for jumps](crate::arch::x86_64::jump_entry).
pub fn wake(number: u32) {
    let bit = 1 << number;
    if resting() & bit != 0 {
        STATE.resting.update(|set| set & !bit);
        STATE.waking.update(|set| set | bit);
        find(number).inspect(|cpu| cpu.alert());
    } else if unstarted() & bit != 0
        && let (Some(_), Some(cpu)) = (find_or_make(0), find_or_make(number))
    {
        // The thread that ran last may go on in the new CPU.
        save_registers();
        cpu.signals.is_asleep.store(false, Relaxed);
        STATE.started.update(|set| set | bit);
        STATE.waking.update(|set| set | bit);
        cpu.entry.launch(arrive).store(&Physical);
        machine::ring(Call::StartCpu, number.into());
    }
}

fn find_or_make(number: u32) -> Option<&'static Cpu> {
    find(number).or_else(|| {
        let signals = Box::<Signals>::default();
        let attention = ptr::from_ref(&signals.attention).expose_provenance() as u64;
        let entry = if number == 0 { Entry::FIRST } else { Entry::new(number, attention)? };
        let (root, is_stale, is_kernel_stale, stack_floor) = Default::default();
        let signals = Box::leak(signals);
        let cpu = Cpu { number, signals, entry, root, is_stale, is_kernel_stale, stack_floor };
        Some(*STATE.all.borrow_mut().push_mut(Box::leak(Box::new(cpu))))
    })
}

/// Where a further CPU starts.
extern "C" fn arrive(number: u64) -> ! {
    lock::acquire();
    STATE.current.set(number as u32);
    STATE.waking.update(|set| set & !(1 << number));
    TLB.start();
    STATE.main.get().expect("the kernel has said what further CPUs run")()
}

/// Lets go of the kernel, and sleeps until this CPU is [woken](wake). The first one also wakes for
/// the host's attention.
pub fn rest() {
    let (cpu, bit) = (own(), 1 << current());
    STATE.resting.update(|set| set | bit);
    cpu.signals.attention.store(0, Relaxed);
    cpu.stack_floor.set(stack_floor());
    TLB.leave_space();
    if cpu.number == 0 {
        clock::begin_rest();
    }
    without_lock(cpu, || {
        // Work often comes again at once, and then neither CPU has to call the host.
        if !lock::is_soon(|| cpu.has_attention()) {
            cpu.signals.is_asleep.store(true, SeqCst);
            while !cpu.has_attention() {
                machine::ring(Call::Park, 0);
            }
            cpu.signals.is_asleep.store(false, Relaxed);
        }
    });
    STATE.resting.update(|set| set & !bit);
    STATE.waking.update(|set| set & !bit);
    if cpu.number == 0 {
        clock::end_rest();
    }
}

/// An address below the caller's frame, and below those of the calls that it makes to wait.
#[inline(never)]
fn stack_floor() -> usize {
    const FOR_CALLS: usize = 1024;
    let local = 0_u8;
    core::hint::black_box(&raw const local).addr() - FOR_CALLS
}

/// Clears the stacks of the further CPUs, but for the part in which they rest.
pub(crate) fn wipe_stacks() {
    assert!(current() == 0 && is_alone(), "another CPU is using its stack");
    for cpu in STATE.all.borrow().iter().filter(|cpu| cpu.number != 0) {
        cpu.entry.wipe_stack_below(cpu.stack_floor.get());
    }
}

/// Lets a CPU that waits for the kernel have it first.
pub fn give_way() {
    if are_several() {
        TLB.leave_space();
        without_lock(own(), || {
            lock::wait_until(|| !lock::is_being_passed());
            machine::ring(Call::Yield, 0);
        });
    }
}

/// Saves what the last thread has left in this CPU, so that it can go on in any.
pub fn save_registers() {
    InCpu::set_aside().save();
}

/// Has a CPU come out of its program soon.
pub fn interrupt(number: u32) {
    find(number).inspect(|cpu| cpu.alert());
}

/// Stops a CPU's program, until this CPU lets go of the kernel.
pub fn recall(number: u32) {
    each_other(&mut |cpu| cpu.number == number);
}

/// The same for all of them.
#[inline]
pub fn recall_all() {
    each_other(&mut |_| true);
}

/// The same for those in the space with this root.
#[inline]
pub(crate) fn recall_from(root: u64) {
    each_other(&mut |cpu| cpu.root.get() == root);
}

/// The same, and they forget its translations before they go on.
#[inline]
pub(crate) fn outdate(root: u64) {
    each_other(&mut |cpu| cpu.root.get() == root && !cpu.is_stale.replace(true));
}

/// Has the others forget the kernel's translations before they next use its heap.
#[cfg(not(feature = "hosted"))]
pub(crate) fn outdate_kernel() {
    STATE.all.borrow().iter().for_each(|cpu| cpu.is_kernel_stale.set(true));
}

/// Recalls the other CPUs that are `chosen`. All are alerted before any is waited for.
#[inline]
fn each_other(chosen: &mut dyn FnMut(&Cpu) -> bool) {
    #[cold]
    fn recall_chosen(chosen: &mut dyn FnMut(&Cpu) -> bool) {
        let (all, mut recalled) = (STATE.all.borrow(), 0);
        for cpu in all.iter().filter(|cpu| cpu.root.get() != 0 && chosen(cpu)) {
            if cpu.signals.is_in_program.load(Acquire) {
                recalled |= 1_u64 << cpu.number;
                cpu.alert();
            }
        }
        for cpu in all.iter().filter(|cpu| recalled >> cpu.number & 1 != 0) {
            lock::wait_until(|| !cpu.signals.is_in_program.load(Acquire));
        }
    }

    if are_several() {
        recall_chosen(chosen);
    }
}

/// This CPU's entry code.
pub(crate) fn entry() -> Entry {
    own().entry
}

/// Lets go of the kernel while `run` runs a program through this CPU's entry code.
pub(crate) fn run_program<T>(run: impl FnOnce(Entry) -> T) -> T {
    let cpu = own();
    let Cpu { signals, entry, .. } = *cpu;
    cpu.root.set(TLB.root());
    // Whatever it was alerted for, the kernel has seen to since.
    signals.attention.store(0, Relaxed);
    signals.is_in_program.store(true, Relaxed);
    let outcome = without_lock(cpu, || {
        let outcome = run(entry);
        signals.is_in_program.store(false, Release);
        outcome
    });
    cpu.root.set(0);
    outcome
}

/// `work` may touch nothing of the kernel's but this CPU's [`Signals`] and its own stack.
fn without_lock<T>(cpu: &Cpu, work: impl FnOnce() -> T) -> T {
    let (in_cpu, cached) = (InCpu::set_aside(), TLB.clone());
    lock::release();
    let outcome = work();
    lock::acquire();
    STATE.current.set(cpu.number);
    TLB.resume(cached, cpu.is_stale.take(), cpu.is_kernel_stale.take());
    in_cpu.put_back();
    outcome
}

/// The others were at rest when the snapshot was taken, and the host has not kept them.
pub(crate) fn resume() {
    // A look that changes nothing writes to no page.
    if are_several() {
        STATE.started.set(0);
        STATE.resting.set(0);
    }
}
