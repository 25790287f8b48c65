//! The page of words through which host and guest keep each other informed.
//!
//! The host touches it only while the vCPU is stopped, but that can be between any two
//! instructions. So the guest reads and writes each word with one volatile access.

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
