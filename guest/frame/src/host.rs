//! The guest's end of the channel, and its calls to the host.
//!
//! An exit to the host costs as much as several system calls, so packets wait in the ring until
//! there is an exit anyway, or until the host comes by for them.

use alloc::vec::Vec;
use core::cell::Cell;
use core::fmt::{self, Write};
use core::sync::atomic::{Ordering, fence};

use abi::control;
use abi::control::{MAX_TEXT, NEVER};
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, RAM, STACK_TOP};
use abi::packet::{Header, Kind};
use abi::ring::{self, Shared, TO_GUEST, TO_HOST};

use crate::memory::WIPES_FREED;
use crate::memory::frames::FRAMES;
use crate::physical::Physical;
use crate::space::tlb::TLB;
use crate::{clock, cpus, machine};

crate::global! {
    static ENTROPY: Cell<Option<[u8; 32]>> = Cell::new(machine::FIRST_ENTROPY);
}

/// A count that is kept in the control page, so that the host can see it at any time.
pub struct Gauge(u64);

impl Gauge {
    pub(crate) const RAM_USED: Self = Self(control!(ram_used));
    /// The pages that count against the disk's limit.
    pub const FILE_PAGES: Self = Self(control!(file_pages));

    /// Its value.
    #[inline]
    pub fn get(&self) -> u64 {
        Physical.load(self.0)
    }

    /// Changes that.
    #[inline]
    pub fn update(&self, change: impl FnOnce(u64) -> u64) {
        Physical.store(self.0, change(self.get()));
    }
}

/// Fresh entropy, once after boot and once after each restore.
pub fn take_resume() -> Option<[u8; 32]> {
    ENTROPY.take()
}

/// Whether the host has posted packets, or the deadline has passed, since this last said so. Only the
/// first CPU is told.
#[inline]
pub fn take_attention() -> bool {
    // If the host sets the flag again in between, the caller is about to look anyway.
    let wanted = needs_attention() && cpus::current() == 0;
    if wanted {
        Physical.store(control!(attention), 0);
    }
    wanted
}

/// What [`take_attention`] would return. While it is true, no user code runs.
#[inline]
pub fn needs_attention() -> bool {
    Physical.load(control!(attention)) != 0
}

/// The bytes that files may take.
#[inline]
pub fn disk_limit() -> u64 {
    Physical.load(control!(disk_limit))
}

/// Takes the host's next packet, replacing what `payload` held.
pub fn receive(payload: &mut Vec<u8>) -> Option<Header> {
    if TO_GUEST.is_empty(&Physical) && Physical.load(control!(backlog)) != 0 {
        machine::ring(Call::Exchange, 0);
    }
    TO_GUEST.pop(&Physical, payload).expect("the ring from the host was overwritten")
}

/// Sends a packet of at most [`MAX_PAYLOAD`](abi::packet::MAX_PAYLOAD) bytes.
pub fn send(kind: Kind, id: u32, payload: &[u8]) {
    while !TO_HOST.push(&Physical, kind, id, payload).expect("the ring to the host was overwritten")
    {
        machine::ring(Call::Exchange, 0);
    }
}

/// Makes sure, before user code runs, that there will be attention by `deadline` on the monotonic
/// clock, and that the packets sent will reach the host soon. Attention may also come earlier.
#[inline]
pub fn prepare_to_run(deadline: Option<u64>) {
    let deadline = deadline.unwrap_or(NEVER);
    if deadline < Physical.load(control!(armed)) {
        ring_with_deadline(Call::Arm, deadline, clock::monotonic());
    } else if !TO_HOST.is_empty(&Physical) {
        // The host ends its polling while other CPUs run, and then looks at the ring once more.
        if cpus::are_several() {
            fence(Ordering::SeqCst);
        }
        if Physical.load(control!(polling)) == 0 {
            machine::ring(Call::Exchange, 0);
        }
    }
}

/// Delivers the packets sent, and sleeps until there is attention or `deadline` has passed. It is for
/// the first CPU, while all others [rest](cpus::rest).
///
/// Snapshots are taken in here, so this can return in a new VM; see [`take_resume`].
pub fn idle(deadline: Option<u64>) {
    let before = clock::monotonic();
    ring_with_deadline(Call::Idle, deadline.unwrap_or(NEVER), before);
    resume(before);
    clock::count_idle(clock::monotonic().saturating_sub(before));
}

/// Idles until the host has posted a packet. Attention is wanted afterwards, since a deadline may
/// have passed meanwhile.
pub fn pause() {
    // A snapshot may follow, and each of its copies would have to do this.
    TLB.settle();
    crate::window::forget();
    // The flag is cleared before each look, so that a packet which comes after it ends the idling.
    take_attention();
    while TO_GUEST.is_empty(&Physical) {
        idle(None);
        take_attention();
    }
    Physical.store(control!(attention), 1);
}

/// Clears what has passed through the ring to the host, through the stack below the caller, and through
/// the stacks of the other CPUs, which must [rest](cpus::rest).
#[inline(never)]
pub fn wipe_traces() {
    /// For the rest of this function's frame, and for that of the call which clears.
    const IN_USE: u64 = 1024;
    machine::ring(Call::Exchange, 0);
    if TO_HOST.is_empty(&Physical) {
        Physical.zero(TO_HOST.address(), ring::SIZE);
    }
    let local = 0_u8;
    let here = (core::hint::black_box(&raw const local).addr() as u64).wrapping_sub(DIRECT_MAP);
    if (RAM + IN_USE..STACK_TOP).contains(&here) {
        Physical.zero(RAM, (here - IN_USE - RAM) as usize);
    }
    cpus::wipe_stacks();
}

/// Clears the stack on which the caller's next calls will run, if the heap is wiped
/// too. [`wipe_traces`] must spare their frames, whose unused parts would keep what was there before.
#[inline]
pub fn wipe_stack_ahead() {
    #[inline(never)]
    fn wipe() {
        core::hint::black_box(&mut [0_u8; 16 << 10]);
    }

    if WIPES_FREED.load(Ordering::Relaxed) {
        wipe();
    }
}

/// Writes a line to the host's debugging log, which `THAWBOX_TRACE=1` shows.
pub fn log(line: fmt::Arguments) {
    machine::ring(Call::Log, put_text(line));
}

/// The host's clock is not the guest's, so it is told how long to wait.
fn ring_with_deadline(call: Call, deadline: u64, now: u64) {
    Physical.store(control!(armed), deadline);
    machine::ring(call, if deadline == NEVER { NEVER } else { deadline.saturating_sub(now) });
}

/// Takes what the host leaves for a new VM, if this is one. The clock goes on from `monotonic`.
pub(crate) fn resume(monotonic: u64) {
    if Physical.load(control!(resumed)) == 0 {
        return;
    }
    Physical.store(control!(resumed), 0);
    let rate = Physical.load(control!(ticks_per_millisecond));
    clock::rebase(rate, monotonic, Physical.load(control!(realtime)));
    let mut entropy = [0; 32];
    Physical.read(control!(entropy), &mut entropy);
    Physical.zero(control!(entropy), entropy.len());
    ENTROPY.set(Some(entropy));
    FRAMES.reset_peak();
    cpus::resume();
}

/// Puts as much of `text` as fits in the control page, without the heap, and returns its length.
pub(crate) fn put_text(text: fmt::Arguments) -> u64 {
    struct Cursor(usize);

    impl Write for Cursor {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let len = text.len().min(MAX_TEXT - self.0);
            Physical.write(control!(text) + self.0 as u64, &text.as_bytes()[..len]);
            self.0 += len;
            Ok(())
        }
    }

    let mut cursor = Cursor(0);
    // Only a `Display` that gives up can fail, and what it wrote until then is still of use.
    let _ = cursor.write_fmt(text);
    cursor.0 as u64
}
