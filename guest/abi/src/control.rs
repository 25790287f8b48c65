//! The page of words through which host and guest keep each other informed.
//!
//! The host touches it only while the first CPU is stopped, but that can be between any two
//! instructions, and the others may be running. So each side reads and writes each word with one
//! volatile access.

use crate::ring::Shared;

/// The most CPUs that a guest can have.
pub const MAX_CPUS: u32 = 64;

/// The longest text that the guest can hand over for a log line or a crash.
pub const MAX_TEXT: usize = 2048;

/// The most runs of pages in one [`Discard`](crate::doorbell::Call::Discard).
pub const MAX_DISCARDED_RUNS: u64 = MAX_TEXT as u64 / 8;

/// The deepest backtrace of a crash.
pub const MAX_BACKTRACE: usize = 32;

/// A time that never comes.
pub const NEVER: u64 = u64::MAX;

/// The control page.
#[repr(C)]
pub struct Control {
    /// Set by the host when it has posted packets or the deadline has passed; cleared by the guest.
    pub attention: u64,
    /// The deadline that the host is timing, on the guest's clock. The guest sets it before it
    /// rings; the host resets it to [`NEVER`] when it passes.
    pub armed: u64,
    /// Set by the host while it promises to empty the guest's ring within a few milliseconds.
    pub polling: u64,
    /// Set by the host while it holds packets for which its ring had no room.
    pub backlog: u64,
    /// The counters of the ring to the guest.
    pub to_guest: Counters,
    /// The counters of the ring to the host.
    pub to_host: Counters,

    /// The bytes of RAM that the host has backed so far.
    pub ram_size: u64,
    /// The bytes of RAM to which the guest may grow.
    pub ram_limit: u64,
    /// The bytes of RAM that the guest has ever used. The rest is zero, and no snapshot needs it.
    pub ram_extent: u64,
    /// The length of the image.
    pub image_size: u64,
    /// The root of the page tables that the host made. It is the second page of the first block
    /// after the kernel, and the other tables follow it. They map the doorbell, the image and the
    /// first GiB of RAM.
    pub boot_root: u64,
    /// How many page tables the host made.
    pub boot_tables: u64,

    /// Set by the host at boot and at each restore, with the three fields below; cleared by the
    /// guest.
    pub resumed: u64,
    /// The rate of the time-stamp counter.
    pub ticks_per_millisecond: u64,
    /// Nanoseconds since 1970.
    pub realtime: u64,
    /// Random bytes that no other guest has seen.
    pub entropy: [u8; 32],

    /// A crash's return addresses, innermost first, ended by a zero if there is room.
    pub backtrace: [u64; MAX_BACKTRACE],
    /// The text of a log line or a crash, or the runs of pages to discard.
    pub text: [u8; MAX_TEXT],

    /// The bytes that the guest's files may take. The host sets it at boot and at each restore.
    pub disk_limit: u64,
    /// What came of the last call that has an answer.
    pub answer: u64,

    /// The bytes of RAM that the guest has in use. The first release's kernel leaves it 0.
    pub ram_used: u64,
    /// The pages of its files that count against `disk_limit`.
    pub file_pages: u64,
    /// The offset in RAM from which a [discarded](crate::doorbell::Call::Discard) page reads as
    /// zeros. One below it may read as the snapshot has it.
    pub zeros_from: u64,

    /// How many CPUs the guest may use. The host sets it at boot and at each restore.
    pub cpus: u64,
    /// What the CPU of the next [`StartCpu`](crate::doorbell::Call::StartCpu) begins with.
    pub launch: Launch,

    /// What a spare CPU can do for a guest that has just been restored.
    pub prefault: Prefault,
}

/// Code that reads the pages which a run is likely to touch. It starts in ring 3, with no stack and no
/// handlers, and the host ends it at its first exit or sooner.
#[repr(C)]
pub struct Prefault {
    /// The code's virtual address, or 0 if the guest has no further use for it.
    pub entry: u64,
    /// What it is given, as the argument of a C function.
    pub list: u64,
    /// The root of its page tables.
    pub root: u64,
    /// Set by the host while it has such a CPU, whether started or not.
    pub is_ready: u64,
}

/// The state in which a further CPU starts: in ring 3, as the first does, with its number as the
/// argument of a C function. The addresses are virtual.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Launch {
    /// That function.
    pub entry: u64,
    /// The end of its stack.
    pub stack: u64,
    /// Where its `syscall` instructions land.
    pub syscall_entry: u64,
    /// Its descriptor tables, laid out as the [first CPU's](crate::layout::GDT) are.
    pub descriptors: u64,
}

impl Launch {
    const PLACE: u64 = crate::layout::CONTROL + core::mem::offset_of!(Control, launch) as u64;

    /// Reads the one in the control page.
    pub fn load(memory: &impl Shared) -> Self {
        let [entry, stack, syscall_entry, descriptors] =
            [0, 1, 2, 3].map(|index| memory.load(Self::PLACE + 8 * index));
        Self { entry, stack, syscall_entry, descriptors }
    }

    /// Writes it there.
    pub fn store(self, memory: &impl Shared) {
        let words = [self.entry, self.stack, self.syscall_entry, self.descriptors];
        (0..).zip(words).for_each(|(index, word)| memory.store(Self::PLACE + 8 * index, word));
    }
}

/// How many bytes have passed through a [ring](crate::ring).
#[repr(C)]
pub struct Counters {
    /// Advanced by the writer, a whole packet at a time.
    pub written: u64,
    /// Advanced by the reader.
    pub read: u64,
}

const _: () = assert!(size_of::<Control>() as u64 <= crate::layout::PAGE);

/// The guest-physical address of a field of the [`Control`] page.
#[macro_export]
macro_rules! control {
    ($($field:ident).+) => {
        $crate::layout::CONTROL
            + ::core::mem::offset_of!($crate::control::Control, $($field).+) as u64
    };
}
