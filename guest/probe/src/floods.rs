//! More of everything than a sound kernel would ask of its host.

use abi::control;
use abi::control::MAX_TEXT;
use abi::doorbell::Call;
use abi::message::{self, Notice};
use abi::packet::{Kind, MAX_PAYLOAD};
use frame::host;

use crate::hostile::poke;

/// The number of no stream and no request.
const NOBODY: u32 = u32::MAX;

/// Repeats for ever what `name` says, or returns at once if it is no flood's.
pub fn flood(name: &[u8], stdout: u32) {
    let bytes = alloc::vec![0x1b; MAX_PAYLOAD];
    let notices = [
        Notice::OutOfMemory { name: bytes[..1000].into(), pid: 1 },
        Notice::UnknownSyscall { number: 1 },
        Notice::Observed { pages: alloc::vec![0; 1000] },
    ]
    .map(|notice| message::encode(&notice));
    for turn in 0_u64.. {
        match name {
            b"doorbell-flood" => poke(Call::Exchange.address(), 0),
            b"idle-flood" => poke(Call::Idle.address(), 0),
            b"grow-flood" => poke(Call::Grow.address(), 0),
            b"alarm-flood" => poke(Call::Arm.address(), turn % 64 * 1000),
            b"log-flood" => logs(1),
            b"output-flood" => host::send(Kind::Data, stdout, &bytes),
            b"empty-flood" => host::send([Kind::Data, Kind::Part][turn as usize % 2], stdout, &[]),
            b"stray-flood" => host::send(Kind::Data, NOBODY, &bytes),
            b"notice-flood" => host::send(Kind::Notice, 0, &notices[turn as usize % 3]),
            _ => return,
        }
    }
}

/// Sends this many packets that mean nothing.
pub fn chatter(count: u64) {
    (0..count).for_each(|_| host::send(Kind::End, NOBODY, &[]));
}

/// Logs this many lines of the greatest length. No byte of them is UTF-8, so each becomes three.
pub fn logs(count: u64) {
    (0..MAX_TEXT as u64).step_by(8).for_each(|at| poke(control!(text) + at, u64::MAX));
    (0..count).for_each(|_| poke(Call::Log.address(), u64::MAX));
}
