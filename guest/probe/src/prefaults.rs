//! Has the host's prefaulting CPU run code that never ends, and watches it being stopped.

use alloc::string::String;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use abi::control;
use abi::doorbell::Call;
use frame::clock;
use frame::space::AddressSpace;

use crate::hostile::{peek, poke};
use crate::programs::{DATA, READ, page_of, space};

/// For how many nanoseconds a CPU must do nothing to count as stopped: longer than the host allows it.
const WATCH: u64 = 200_000_000;

static COUNT: AtomicU64 = AtomicU64::new(0);

/// Makes a plan for a snapshot, as a sound kernel does, but for its code.
pub fn plan() -> AddressSpace {
    let mut space = space();
    space.map(DATA, page_of(b"planned"), READ).unwrap();
    space.plan_prefault([DATA].into_iter());
    poke(control!(prefault.entry), count as *const () as u64);
    space
}

/// It has no stack.
#[allow(unsafe_code, reason = "compiled code may need one")]
#[unsafe(naked)]
extern "C" fn count() -> ! {
    core::arch::naked_asm!("2: inc qword ptr [rip + {}]; jmp 2b", sym COUNT)
}

/// Starts it, and does what `how` says. Tells whether it has run, and whether the host has then ended it.
pub fn start(space: &mut AddressSpace, how: &[u8]) -> String {
    space.prefault();
    let has_run = moves();
    match how {
        b"wait" => while moves() {},
        b"unmap" => space.unmap(DATA..DATA + 1),
        // The host holds it for each call, which must not give it more time.
        b"calls" => {
            while peek(control!(prefault.is_ready)) != 0 {
                poke(Call::Volume.address(), 0);
            }
        }
        b"again" => {
            poke(Call::StopPrefault.address(), 0);
            poke(Call::StartPrefault.address(), 0);
        }
        _ => panic!("no such way"),
    }
    let has_ended = peek(control!(prefault.is_ready)) == 0;
    assert!(!moves(), "it runs on");
    alloc::format!("{has_run} {has_ended}")
}

fn moves() -> bool {
    let (before, end) = (COUNT.load(SeqCst), clock::monotonic() + WATCH);
    while COUNT.load(SeqCst) == before && clock::monotonic() < end {
        poke(Call::Yield.address(), 0);
    }
    COUNT.load(SeqCst) != before
}
