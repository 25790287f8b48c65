//! What a broken or hostile kernel might do to its host.

#![allow(unsafe_code, reason = "breaking the rules is the point")]

use alloc::vec::Vec;
use core::hint::black_box;

use abi::archive::{self, Entry};
use abi::control;
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, IDT, IDT_SIZE, IMAGE, MAX_RAM, RAM};
use abi::packet::{Kind, MAX_PAYLOAD};
use frame::host;

pub fn peek(address: u64) -> u64 {
    // SAFETY: as for `poke`.
    unsafe { ((DIRECT_MAP + address) as *const u64).read_volatile() }
}

pub fn poke(address: u64, value: u64) {
    // SAFETY: it is not safe. It can only wreck this guest, which is what the test wants.
    unsafe { ((DIRECT_MAP + address) as *mut u64).write_volatile(value) }
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

pub fn misbehave(how: &[u8], stdout: u32) -> ! {
    host::send(Kind::Data, stdout, b"last words");
    let bytes = alloc::vec![0; MAX_PAYLOAD];
    loop {
        match how {
            b"spin" => core::hint::spin_loop(),
            b"ring-for-ever" => poke(Call::Idle.address(), 0),
            b"grow-for-ever" => poke(Call::Grow.address(), 0),
            b"flood" => host::send(Kind::Data, stdout, &bytes),
            b"long-message" => host::send(Kind::Part, 1, &bytes),
            b"bad-message" => host::send(Kind::Notice, 1, &[0xff; 9]),
            b"bad-counter" => {
                poke(control!(to_host.written), 1 << 40);
                poke(Call::Exchange.address(), 0);
            }
            b"bad-text" => poke(Call::Crash.address(), u64::MAX),
            b"write-image" => poke(IMAGE, 0),
            b"write-past-limit" => poke(RAM + (1 << 30) - 8, 0),
            b"fault" => poke(RAM + MAX_RAM, 0),
            b"overflow" => _ = recurse(0),
            b"triple-fault" => {
                (IDT..IDT + IDT_SIZE).step_by(8).for_each(|gate| poke(gate, 0));
                poke(RAM + MAX_RAM, 0);
            }
            _ => panic!("on \x1b[1mrequest"),
        }
    }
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
