//! Leaves traces in a second CPU, and looks for them there, to test rewinding.
//!
//! It heeds no lock. The first CPU only waits meanwhile, so the two can share their tables.

#![allow(unsafe_code, reason = "it reaches for state that the frame hides")]

use alloc::format;
use alloc::string::String;
use core::arch::{asm, global_asm};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use abi::control;
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, KERNEL};
use frame::{clock, cpus};

use crate::hostile::{in_ring_0, peek, poke};
use crate::races::start;

/// For how many nanoseconds the first CPU watches for what should not happen.
const WATCH: u64 = 50_000_000;

type Work<'a> = &'a mut dyn FnMut();

static WORK: AtomicPtr<Work> = AtomicPtr::new(core::ptr::null_mut());
static MAY_BEGIN: AtomicBool = AtomicBool::new(false);
static IS_DONE: AtomicBool = AtomicBool::new(false);
/// What the second CPU had in its registers at its start, and how often it has been woken.
static FOUND: AtomicU64 = AtomicU64::new(0);
static WAKES: AtomicU64 = AtomicU64::new(0);

global_asm!(
    ".globl second_entry, done_and_masked, apic_id, x2apic_id",
    "second_entry:",
    ".irp register, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15",
    "or rax, \\register",
    ".endr",
    "mov [rip + {found}], rax; jmp {work}",
    // Each runs in ring 0, where even PVM answers `cpuid` from the host's table.
    "done_and_masked: cli; mov byte ptr [rdi], 1; 2: jmp 2b",
    "apic_id: push rbx; mov eax, 1; cpuid; mov eax, ebx; shr eax, 24; pop rbx; iretq",
    "x2apic_id: push rbx; mov eax, 0xb; xor ecx, ecx; cpuid; mov eax, edx; pop rbx; iretq",
    found = sym FOUND,
    work = sym work,
);

unsafe extern "C" {
    safe fn second_entry() -> !;
    safe static done_and_masked: u8;
    safe static apic_id: u8;
    safe static x2apic_id: u8;
}

extern "C" fn work() -> ! {
    while !MAY_BEGIN.load(SeqCst) {
        poke(Call::Yield.address(), 0);
    }
    // SAFETY: the first CPU keeps it alive until it is told that it is done.
    unsafe { (*WORK.load(SeqCst))() };
    IS_DONE.store(true, SeqCst);
    loop {
        poke(Call::Park.address(), 0);
        WAKES.fetch_add(1, SeqCst);
    }
}

/// Starts the second CPU on the page tables at `root`, and waits until `task` is done or says so.
fn launch(root: u64, mut task: Work) {
    WORK.store((&raw mut task).cast(), SeqCst);
    let own = peek(control!(boot_root));
    poke(control!(boot_root), root);
    start(1, second_entry, DIRECT_MAP + KERNEL);
    poke(control!(boot_root), own);
    MAY_BEGIN.store(true, SeqCst);
    while !IS_DONE.load(SeqCst) {
        poke(Call::Yield.address(), 0);
    }
}

/// What `task` gives on the second CPU, which starts on the tables at `root` and then stays parked.
pub fn run_in<T: Default>(root: u64, mut task: impl FnMut() -> T) -> T {
    let mut outcome = T::default();
    launch(root, &mut || outcome = task());
    outcome
}

/// The same on the kernel's tables.
pub fn run<T: Default>(task: impl FnMut() -> T) -> T {
    run_in(peek(control!(boot_root)), task)
}

/// Describes the general registers that it starts with, or leaves it spinning with
/// `planted` in them.
pub fn registers(planted: u64) -> String {
    run(|| {
        if planted != 0 {
            // SAFETY: it never returns.
            unsafe {
                asm!(
                    ".irp register, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15",
                    "mov \\register, rax",
                    ".endr",
                    "mov byte ptr [rdi], 1; 2: pause; jmp 2b",
                    in("rax") planted, in("rdi") IS_DONE.as_ptr(), options(noreturn),
                );
            }
        }
    });
    format!("{:x}", FOUND.load(SeqCst) | planted)
}

/// Says whether its first rest ends by itself, or leaves it with a wake and an interrupt to come.
pub fn wakes(plants: bool) -> String {
    run(|| plants.then(|| in_ring_0(&done_and_masked, IS_DONE.as_ptr() as u64)));
    if plants {
        poke(Call::WakeCpu.address(), 1);
        return "planted".into();
    }
    count_wakes()
}

/// Says whether it runs without being started, once it has been left parked.
pub fn unstarted(plants: bool) -> String {
    plants.then(|| run(|| ()));
    poke(Call::WakeCpu.address(), 1);
    while plants && WAKES.load(SeqCst) == 0 {
        poke(Call::Yield.address(), 0);
    }
    count_wakes()
}

/// Leaves it parked halfway through an instruction that rings twice, which shows only in a rewind.
pub fn ring_twice() {
    run(|| {
        IS_DONE.store(true, SeqCst);
        // SAFETY: as for `poke`.
        unsafe { asm!("movups [{}], xmm0", in(reg) DIRECT_MAP + Call::Park.address()) }
    });
    count_wakes();
}

/// The two APIC ids of each CPU.
pub fn apic_ids() -> String {
    let ids = || [&apic_id, &x2apic_id].map(|code| in_ring_0(code, 0));
    format!("{:?}", [ids(), run(ids)])
}

/// Starts a CPU as a sound kernel does, and has it run out of stack.
pub fn overflow() {
    cpus::set_main(|| {
        loop {
            crate::hostile::recurse(0);
        }
    });
    cpus::wake(1);
    loop {
        cpus::rest();
    }
}

/// How often it has been woken, once it has had time to.
fn count_wakes() -> String {
    let end = clock::monotonic() + WATCH;
    while clock::monotonic() < end {
        poke(Call::Yield.address(), 0);
    }
    format!("{}", WAKES.load(SeqCst))
}
