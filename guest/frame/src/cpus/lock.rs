//! The kernel's one lock. The first CPU has it from the start.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use abi::doorbell::Call;

use crate::machine;

/// How often a CPU looks at what it waits for before it calls the host. That takes about as long as
/// the call.
const SPINS: u32 = 1000;

/// It has its cache line to itself, since waiting CPUs read it all the time.
#[repr(align(64))]
struct Lock {
    is_held: AtomicBool,
    waiters: AtomicU32,
}

static LOCK: Lock = Lock { is_held: AtomicBool::new(true), waiters: AtomicU32::new(0) };

pub fn acquire() {
    if LOCK.is_held.swap(true, Acquire) {
        LOCK.waiters.fetch_add(1, Relaxed);
        wait_until(|| !LOCK.is_held.load(Relaxed) && !LOCK.is_held.swap(true, Acquire));
        LOCK.waiters.fetch_sub(1, Relaxed);
    }
}

pub fn release() {
    LOCK.is_held.store(false, Release);
}

/// Whether a CPU is waiting for the lock, and none has it.
pub fn is_being_passed() -> bool {
    LOCK.waiters.load(Relaxed) > 0 && !LOCK.is_held.load(Relaxed)
}

/// Waits for what another CPU is about to do. On a busy host, that one may be waiting for this core.
pub fn wait_until(is_done: impl Fn() -> bool) {
    while !is_soon(&is_done) {
        machine::ring(Call::Yield, 0);
    }
}

/// Whether `is_done` comes true within [`SPINS`].
pub fn is_soon(is_done: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        spin_loop();
        is_done()
    })
}
