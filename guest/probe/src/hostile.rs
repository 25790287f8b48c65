//! What a broken or hostile kernel might do to its host.

#![allow(unsafe_code, reason = "breaking the rules is the point")]

use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use core::hint::black_box;

use abi::archive::{self, Entry};
use abi::control;
use abi::control::NEVER;
use abi::disk::Operation;
use abi::doorbell::Call;
use abi::layout::{
    DIRECT_MAP, DOORBELL, GDT, IDT, IDT_SIZE, IMAGE, KERNEL, MAX_RAM, PAGE, RAM, WINDOW,
};
use abi::message::{self, Notice, Request, Spawn, Status};
use abi::packet::{Kind, MAX_PAYLOAD};
use abi::ring::SIZE;
use frame::host;

// Each runs in ring 0.
global_asm!(
    ".globl spin_masked, halt, write_port",
    "spin_masked: cli; 2: jmp 2b",
    "halt: hlt; iretq",
    "write_port: out 0x80, al; iretq",
);

unsafe extern "C" {
    safe static spin_masked: u8;
    safe static halt: u8;
    safe static write_port: u8;
}

pub fn peek(address: u64) -> u64 {
    // SAFETY: as for `poke`.
    unsafe { ((DIRECT_MAP + address) as *const u64).read_volatile() }
}

pub fn poke(address: u64, value: u64) {
    // SAFETY: it is not safe. It can only wreck this guest, which is what the test wants.
    unsafe { ((DIRECT_MAP + address) as *mut u64).write_volatile(value) }
}

#[inline(never)]
pub fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

pub fn misbehave(how: &[u8], job: u32, &Spawn { stdout, stderr, .. }: &Spawn) -> ! {
    host::send(Kind::Data, stdout, b"last words");
    poke(Call::Exchange.address(), 0);
    crate::floods::flood(how, stdout);
    crate::discards::misbehave(how);
    crate::races::misbehave(how);
    let root = peek(control!(boot_root));
    loop {
        match how {
            b"spin" => core::hint::spin_loop(),
            b"spin-masked" => _ = in_ring_0(&spin_masked, 0),
            b"sleep-for-ever" => poke(Call::Idle.address(), NEVER - 1),

            b"long-message" => host::send(Kind::Part, 1, &[0; 1000]),
            b"bad-message" => host::send(Kind::Notice, 1, &[0xff; 9]),
            b"bad-credit" => host::send(Kind::Credit, 1, &[0xff; 9]),
            b"bad-signal" => {
                let notice = Notice::Exited { status: Status::Signal(0), peak_memory: 0 };
                host::send(Kind::Notice, job, &message::encode(&notice));
            }
            b"request" => host::send(Kind::Request, 1, &message::encode(&Request::Quiesce)),
            b"bad-counter" => corrupt(control!(to_host.written), 1 << 40),
            b"bad-reader" => {
                corrupt(control!(to_guest.read), 1 << 40);
                // The host looks at that ring when it has credit to grant.
                host::send(Kind::Data, stderr, &alloc::vec![0; MAX_PAYLOAD]);
            }
            b"bad-header" => corrupt(control!(to_host.written), SIZE as u64),
            b"bad-text" => {
                (control!(backtrace)..GDT).step_by(8).for_each(|at| poke(at, 0x1b0a_1b0a_1b0a));
                poke(Call::Crash.address(), u64::MAX);
            }

            b"bad-call" => poke(DOORBELL + PAGE - 8, 0),
            b"bad-disk-call" => poke(Call::Disk.address(), u64::MAX),
            b"disk-without-window" => _ = crate::disk::ask(Operation::Read, 0..1),
            b"read-window" => _ = peek(WINDOW),
            // SAFETY: as for `poke`.
            b"short-call" => unsafe { ((DIRECT_MAP + DOORBELL) as *mut u8).write_volatile(0) },
            b"read-doorbell" => _ = peek(DOORBELL),
            b"write-image" => poke(IMAGE, u64::MAX),
            b"write-past-limit" => poke(RAM + (1 << 30) - 8, 0),
            b"halt" => _ = in_ring_0(&halt, 0),
            b"port" => _ = in_ring_0(&write_port, 0),

            b"fault" => poke(RAM + MAX_RAM, 0),
            b"overflow" => _ = recurse(0),
            b"triple-fault" => {
                (IDT..IDT + IDT_SIZE).step_by(8).for_each(|gate| poke(gate, 0));
                poke(RAM + MAX_RAM, 0);
            }
            // SAFETY: as for `poke`. The byte is `hlt`, and the gates then lead to more of it.
            b"overwrite-kernel" => unsafe {
                let (start, len) = (DIRECT_MAP + KERNEL, root - PAGE - KERNEL);
                asm!("rep stosb", inout("rdi") start => _, inout("rcx") len => _, in("al") 0xf4_u8);
            },
            b"overwrite-tables" => {
                poke(root + 8 * (DIRECT_MAP >> 39 & 511), 0);
                // SAFETY: as for `poke`. It asks ring 0 to load those tables again.
                unsafe { asm!("int3", in("rax") root) };
            }
            _ => panic!("on \x1b[1mrequest"),
        }
    }
}

/// Writes a word of the control page, and has the host look.
fn corrupt(address: u64, value: u64) {
    poke(address, value);
    poke(Call::Exchange.address(), 0);
}

/// Runs `code` as the handler of a breakpoint.
pub fn in_ring_0(code: &'static u8, argument: u64) -> u64 {
    let (gate, handler) = (IDT + 16 * 3, core::ptr::from_ref(code) as u64);
    let original = peek(gate);
    let result;
    poke(gate, original & 0x0000_ffff_ffff_0000 | handler & 0xffff | (handler >> 16) << 48);
    // SAFETY: the handlers change only these registers, and state that the probe does not use.
    unsafe { asm!("int3", in("rdi") argument, out("rax") result, out("rcx") _, out("rdx") _) };
    poke(gate, original);
    result
}

/// The bad archive that the last part of `path` names.
pub fn archive(path: &[u8]) -> Option<Vec<u8>> {
    let record = |path: &[u8], kind| {
        Entry { path: path.into(), kind, mode: 0, uid: 0, gid: 0, modified: 0 }.to_record()
    };
    Some(match path.rsplit(|&byte| byte == b'/').next()? {
        b"parent" => record(b"a/../../b", archive::Kind::Folder),
        b"absolute" => record(b"/etc", archive::Kind::Folder),
        b"link" => record(b"a", archive::Kind::HardLink { target: b"../b".into() }),
        b"short" => record(b"a", archive::Kind::File { size: u64::MAX }),
        b"huge" => alloc::vec![0xff; 100_000],
        _ => return None,
    })
}
