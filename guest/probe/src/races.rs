//! A second CPU that heeds no lock, and works against the host while the first one calls it.

#![allow(unsafe_code, reason = "breaking the rules is the point")]

use alloc::vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use abi::control;
use abi::disk::Operation;
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, GDT, KERNEL, PAGE, WINDOW};
use abi::packet::{Header, Kind};
use abi::ring::{SIZE, TO_HOST};
use frame::window;

use crate::hostile::{peek, poke};

/// How many pages of the window the second CPU keeps counting in.
const PAGES: u64 = 64;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

pub fn start(number: u64, entry: extern "C" fn() -> !, syscall_entry: u64) {
    let stack = vec![0_u128; 4096].leak().as_mut_ptr_range().end as u64;
    let launch = [entry as usize as u64, stack, syscall_entry, DIRECT_MAP + GDT];
    (0..).zip(launch).for_each(|(index, word)| poke(control!(launch) + 8 * index, word));
    poke(Call::StartCpu.address(), number);
}

/// Does what `name` says for ever, or returns at once if it is no race's.
pub fn misbehave(name: &[u8]) {
    let entry = match name {
        b"second-spins" | b"start-twice" | b"start-first" | b"start-third" | b"bad-launch" => spin,
        b"second-idles" => idle,
        b"second-faults" => fault,
        b"second-floods" => flood,
        b"second-scribbles" => scribble,
        b"second-refills" => refill,
        _ => return,
    };
    match name {
        b"start-first" => start(0, entry, DIRECT_MAP + KERNEL),
        b"start-third" => start(2, entry, DIRECT_MAP + KERNEL),
        b"bad-launch" => start(1, entry, 1 << 63),
        _ => start(1, entry, DIRECT_MAP + KERNEL),
    }
    loop {
        match name {
            b"start-twice" => start(1, entry, DIRECT_MAP + KERNEL),
            b"second-spins" => poke(Call::Idle.address(), u64::MAX),
            _ => poke(Call::Exchange.address(), 0),
        }
        poke(control!(attention), 0);
    }
}

/// Checks that the disk gets the window as it was at one moment, though a CPU keeps changing it.
pub fn window() {
    window::open();
    start(1, count_in_window, DIRECT_MAP + KERNEL);
    while !HAS_STARTED.load(SeqCst) {
        poke(Call::Yield.address(), 0);
    }
    for _ in 0..100 {
        crate::disk::ask(Operation::Write, 0..PAGES as u32);
        let read = abi::disk::Request {
            operation: Operation::Read,
            pages: 0..PAGES as u32,
            place: PAGES as _,
        };
        window::call(Call::Disk, read.encode());
        let count = |page| peek(WINDOW + (PAGES + page) * PAGE);
        let is_in_order = (1..PAGES).all(|page| count(page) <= count(page - 1));
        assert!(is_in_order && count(0) - count(PAGES - 1) <= 1, "the host raced with a CPU");
    }
}

extern "C" fn count_in_window() -> ! {
    HAS_STARTED.store(true, SeqCst);
    let mut count = 0;
    loop {
        count += 1;
        (0..PAGES).for_each(|page| poke(WINDOW + page * PAGE, count));
    }
}

extern "C" fn spin() -> ! {
    loop {
        core::hint::spin_loop();
    }
}

extern "C" fn idle() -> ! {
    loop {
        poke(Call::Idle.address(), 0);
    }
}

extern "C" fn fault() -> ! {
    loop {
        poke(Call::Idle.address() + PAGE, 0);
    }
}

extern "C" fn flood() -> ! {
    loop {
        for call in [Call::Exchange, Call::Arm, Call::Grow, Call::WakeCpu, Call::Yield] {
            // Not its own number: an interrupt would run on the first CPU's stack.
            [0, 2, 3].into_iter().for_each(|argument| poke(call.address(), argument));
        }
    }
}

/// Changes the rings' counters, and the lengths in the guest's ring, as the host reads them.
extern "C" fn scribble() -> ! {
    let mut random = 1_u64;
    loop {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let start = peek(control!(to_host.read));
        poke(TO_HOST.address() + (start & (SIZE as u64 - 8)), random >> (random >> 58));
        poke(control!(to_host.written), start.wrapping_add(random >> 47));
    }
}

/// Keeps the guest's ring full of sound packets, however fast the host takes them.
extern "C" fn refill() -> ! {
    const PACKET: usize = 32;
    let header = Header { kind: Kind::End, id: u32::MAX, len: (PACKET - Header::SIZE) as u32 };
    while peek(control!(to_host.read)) != peek(control!(to_host.written)) {}
    let start = peek(control!(to_host.read));
    for packet in (0..SIZE).step_by(PACKET) {
        for (index, byte) in header.to_bytes().into_iter().enumerate() {
            let at = start.wrapping_add((packet + index) as u64) % SIZE as u64;
            // SAFETY: as for `poke`.
            unsafe { ((DIRECT_MAP + TO_HOST.address() + at) as *mut u8).write_volatile(byte) };
        }
    }
    loop {
        poke(control!(to_host.written), peek(control!(to_host.read)).wrapping_add(SIZE as u64));
    }
}
