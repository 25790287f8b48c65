//! A stand-in for the machine, in an ordinary process: RAM is a large allocation, the host drops
//! every packet, its disk is a map, and user code is interrupted before it starts.

use alloc::collections::BTreeMap;
use alloc::vec;
use core::cell::{Cell, RefCell};
use core::time::Duration;

use abi::control;
use abi::control::NEVER;
use abi::disk::{Answer, Operation, Request};
use abi::doorbell::{Call, PageRun};
use abi::layout::{BLOCK, IMAGE, PAGE, RAM, WINDOW};
use abi::ring::{Shared, TO_HOST};

use crate::arch::Saved;
use crate::clock::Base;
use crate::cpu::Stop;
use crate::memory::PAGE_SIZE;
use crate::physical::Physical;

const RAM_SIZE: u64 = 256 << 20;

/// This much of RAM stands for a snapshot's, which does not read as zeros once it is discarded.
const RESTORED: u64 = 32 << 20;

/// A tick is a nanosecond since the machine started, and it started in September 2020.
pub(crate) const FIRST_CLOCK: Base = Base {
    generation: 0,
    scale: 1 << 32,
    monotonic: 1_000_000_000,
    realtime: 1_600_000_000_000_000_000,
};

pub(crate) const FIRST_ENTROPY: Option<[u8; 32]> = Some([0; 32]);

crate::global! {
    static MEMORY: *mut u8 = boot();
    static INSTALLED: Cell<(&'static [u8], usize)> = Cell::new((&[], 0));
    static WINDOW_MEMORY: *mut u8 = vec![0_u8; abi::window::SIZE].leak().as_mut_ptr();
    static DISK: RefCell<BTreeMap<u32, [u8; PAGE_SIZE]>> = RefCell::default();
    static DISK_WRITES: Cell<u64> = Cell::new(0);
    static HOST_PAGES: Cell<usize> = Cell::new(usize::MAX);
    static STARTED: std::time::Instant = std::time::Instant::now();
}

/// Gives a kernel's binary a `main` that fails, since a hosted kernel cannot run.
#[macro_export]
macro_rules! main {
    ($main:path) => {
        const _: () = {
            #[unsafe(export_name = "main")]
            extern "C" fn refuse() -> i32 {
                let _: fn() -> ! = $main;
                1
            }
        };
    };
}

fn boot() -> *mut u8 {
    let words = vec![0_u64; RAM_SIZE as usize / 8].leak();
    for (field, value) in [
        (control!(armed), NEVER),
        (control!(ram_size), RAM_SIZE),
        (control!(ram_limit), RAM_SIZE),
        (control!(disk_limit), 4 * RAM_SIZE),
        (control!(boot_root), RAM + BLOCK + PAGE),
        (control!(boot_tables), 1),
        (control!(zeros_from), RESTORED),
        (control!(ticks_per_millisecond), 1_000_000),
    ] {
        words[(field - RAM) as usize / 8] = value;
    }
    words.as_mut_ptr().cast()
}

/// The read-only image.
pub fn image() -> &'static [u8] {
    let (pages, len) = INSTALLED.get();
    &pages[..len]
}

/// Makes `image` this thread's image.
///
/// # Panics
/// If the thread has a longer one already, whose pages may still be in use.
pub fn install_image(image: &'static [u8]) {
    let mut pages = image.to_vec();
    pages.resize(image.len().next_multiple_of(PAGE_SIZE), 0);
    assert!(pages.len() >= INSTALLED.get().0.len(), "an image cannot shrink");
    INSTALLED.set((pages.leak(), image.len()));
}

/// Makes `image`, which is whole pages, this thread's image during `work`.
///
/// # Safety
/// `work` must not use a page of an earlier image, nor keep a page of this one or a reference to it.
#[allow(unsafe_code, reason = "the kernel takes its image to be `'static`")]
pub unsafe fn with_image<T>(image: &[u8], work: impl FnOnce() -> T) -> T {
    struct Earlier((&'static [u8], usize));

    impl Drop for Earlier {
        fn drop(&mut self) {
            INSTALLED.set(self.0);
        }
    }

    assert!(image.len().is_multiple_of(PAGE_SIZE), "an image is whole pages");
    // SAFETY: this reference is replaced on return, and the caller promises that no other is kept.
    let _earlier =
        Earlier(INSTALLED.replace((unsafe { &*core::ptr::from_ref(image) }, image.len())));
    work()
}

pub(crate) fn pointer(address: u64) -> *mut u8 {
    match address.checked_sub(RAM) {
        Some(offset) => MEMORY.wrapping_add(offset as usize),
        None if address < IMAGE => WINDOW_MEMORY.wrapping_add((address - WINDOW) as usize),
        None => INSTALLED.get().0.as_ptr().wrapping_add((address - IMAGE) as usize).cast_mut(),
    }
}

pub(crate) fn ring(call: Call, argument: u64) {
    while let Ok(Some(_)) = TO_HOST.pop(&Physical, &mut vec![]) {}
    if call == Call::Idle && argument != NEVER {
        std::thread::sleep(Duration::from_nanos(argument));
    } else if call == Call::Disk {
        let request = Request::decode(argument).expect("the kernel makes sound requests");
        Physical.store(control!(answer), serve_disk(request).encode());
    }
    if call == Call::Discard {
        let runs = (0..argument).map(|index| PageRun::load(&Physical, index));
        for offset in runs.flat_map(|run| run.first..run.end).map(|page| u64::from(page) * PAGE) {
            Physical.write(RAM + offset, &[if offset < RESTORED { 0xa5 } else { 0 }; PAGE_SIZE]);
        }
    }
}

/// Sets the limits on RAM and on files, and the room that the host has for the disk, in bytes.
pub fn set_limits(ram: u64, disk: u64, host_room: u64) {
    Physical.store(control!(ram_limit), ram.min(RAM_SIZE));
    Physical.store(control!(disk_limit), disk);
    HOST_PAGES.set((host_room / PAGE) as usize);
}

/// The bytes that the disk takes on the host.
pub fn disk_used() -> u64 {
    DISK.borrow().len() as u64 * PAGE
}

/// How often the disk has been written to.
pub fn disk_writes() -> u64 {
    DISK_WRITES.get()
}

fn serve_disk(Request { operation, pages, place }: Request) -> Answer {
    DISK_WRITES.update(|count| count + u64::from(operation == Operation::Write));
    let mut disk = DISK.borrow_mut();
    let room = HOST_PAGES.get().saturating_sub(disk.len());
    for (page, at) in pages.zip((WINDOW + u64::from(place) * PAGE..).step_by(PAGE_SIZE)) {
        let is_full = disk.len() >= HOST_PAGES.get() && !disk.contains_key(&page);
        match operation {
            Operation::Write | Operation::Reserve if is_full => return Answer::Full,
            Operation::Write => Physical.read(at, disk.entry(page).or_insert([0; _])),
            Operation::Reserve => _ = disk.entry(page).or_insert([0; _]),
            Operation::Read => Physical.write(at, disk.get(&page).unwrap_or(&[0; _])),
            Operation::Trim | Operation::Room => _ = disk.remove(&page),
        }
    }
    Answer::Done((room as u64).saturating_mul(PAGE))
}

pub(crate) fn ticks() -> u64 {
    STARTED.elapsed().as_nanos() as u64
}

pub(crate) fn enter(_: &mut Saved) -> Stop {
    Stop::Interrupted
}

/// A simulated machine has one CPU.
#[derive(Clone, Copy)]
pub(crate) struct Entry;

impl Entry {
    pub const FIRST: Self = Self;

    pub fn new(_: u32, _: u64) -> Option<Self> {
        None
    }

    pub fn launch(self, _: extern "C" fn(u64) -> !) -> abi::control::Launch {
        unreachable!("no further CPU has an entry")
    }

    pub fn jump_target(self) -> u64 {
        0
    }

    pub fn enter(self, saved: &mut Saved) -> Stop {
        enter(saved)
    }

    pub fn wipe_stack_below(self, _: usize) {}
}

pub(crate) fn jump_entry() -> u64 {
    abi::layout::DIRECT_MAP
}

pub(crate) fn prefault_entry() -> u64 {
    abi::layout::DIRECT_MAP
}

pub(crate) fn load_root(_: u64) {}

pub(crate) fn renew_heap(_: u64, _: usize) {}
