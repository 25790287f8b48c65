//! Seeded nonsense in everything that the host reads.
//!
//! It stays within Thawbox's own structures: no random byte is run, or walked as a page table.

use alloc::vec::Vec;

use abi::archive::{self, Entry};
use abi::control;
use abi::control::Control;
use abi::doorbell::Call;
use abi::layout::{CONTROL, RINGS};
use abi::message::{self, Failure, MAX_REPLY, Notice, Reply, Status};
use abi::packet::{INITIAL_CREDIT, Kind, MAX_PAYLOAD};
use abi::ring::SIZE;
use frame::host;

use crate::hostile::{peek, poke};

const STEPS: usize = 100;

/// More than the streams and requests that a test opens, so that some numbers are those of none.
const IDS: u64 = 12;

/// Writes the garbage that `seed` gives into `place`, and then crashes.
pub fn spray(place: &[u8], seed: u64) -> ! {
    let mut random = Random(seed);
    for _ in 0..STEPS {
        match place {
            b"control" => random.control_word(),
            b"rings" => random.ring_bytes(),
            b"packets" => random.packet(),
            _ => panic!("no such place"),
        }
        if place != b"packets" || random.one_in(8) {
            random.call();
        }
    }
    loop {
        poke(Call::Crash.address(), random.word());
    }
}

/// A linear congruential generator, of which only the upper half is used.
struct Random(u64);

impl Random {
    fn half(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1);
        self.0 >> 32
    }

    fn below(&mut self, end: u64) -> u64 {
        self.half() % end
    }

    fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// A word of any magnitude, and often one beside a bound.
    fn word(&mut self) -> u64 {
        let bounds = [0, MAX_REPLY, MAX_PAYLOAD, SIZE, INITIAL_CREDIT as usize, 1 << 32, 1 << 63];
        match self.one_in(2) {
            true => (self.pick(&bounds) as u64).wrapping_add(self.below(5)).wrapping_sub(2),
            false => (self.half() << 32 | self.half()) >> self.below(64),
        }
    }

    /// Mostly a few bytes, and never more than `most`.
    fn bytes(&mut self, most: usize) -> Vec<u8> {
        let len = self.below(most as u64 + 1) >> self.below(16);
        (0..len).map(|_| self.half() as u8).collect()
    }

    fn call(&mut self) {
        let call = self.pick(&[Call::Exchange, Call::Arm, Call::Idle, Call::Grow, Call::Log]);
        // A long sleep would only use up the test's time.
        let argument = if call == Call::Idle { self.below(100_000) } else { self.word() };
        poke(call.address(), argument);
    }

    fn control_word(&mut self) {
        // Most of the page is text, so the words before that get as many turns again.
        let end = self.pick(&[control!(backtrace) - CONTROL + 16, size_of::<Control>() as u64]);
        let address = CONTROL + 8 * self.below(end / 8);
        let base = self.pick(&[0, peek(address)]);
        // A ring's counter seldom survives, and the host would then see no more of the page.
        if !(control!(to_guest)..control!(ram_size)).contains(&address) || self.one_in(16) {
            poke(address, base.wrapping_add(self.word()));
        }
    }

    /// Something like a header, with counters that take in some of what follows it.
    fn ring_bytes(&mut self) {
        let (start, len) = (self.word() & !7, self.word() & 0x1_ffff);
        let words = [self.below(IDS) << 32 | self.below(10), len, self.word(), self.word()];
        for (index, word) in (0..).zip(words) {
            poke(RINGS + SIZE as u64 + start.wrapping_add(8 * index) % SIZE as u64, word);
        }
        let used = if self.one_in(16) { self.word() } else { 12 + len };
        poke(control!(to_host.read), start);
        poke(control!(to_host.written), start.wrapping_add(used));
        poke(RINGS + 8 * self.below(SIZE as u64 / 8), self.word());
    }

    /// A whole packet. Most are well formed, or the host would not get past the first.
    fn packet(&mut self) {
        let (kind, payload) = match self.below(64) {
            0 => {
                (self.pick(&[Kind::Part, Kind::Request, Kind::Reply, Kind::Notice]), self.bytes(99))
            }
            1..3 => (self.pick(&[Kind::End, Kind::Reset]), self.bytes(9)),
            3..12 => (Kind::Credit, (self.word() as u32).to_le_bytes().into()),
            12..18 => (Kind::Reply, message::encode(&self.reply())),
            18..36 => (Kind::Notice, message::encode(&self.notice())),
            36..52 => (Kind::Data, self.entry().to_record()),
            _ => (Kind::Data, self.bytes(MAX_PAYLOAD)),
        };
        host::send(kind, self.below(IDS) as u32, &payload);
    }

    fn reply(&mut self) -> Reply {
        let number = self.word() as u16;
        Err(match self.below(10) {
            0 => Failure::UnknownJob,
            1 => Failure::Program { errno: number },
            2 => Failure::Interpreter { path: self.bytes(MAX_REPLY) },
            3 => Failure::ForeignCpu { machine: number },
            4 => Failure::File { path: self.bytes(MAX_REPLY), errno: number },
            _ => return Ok(()),
        })
    }

    fn notice(&mut self) -> Notice {
        let number = self.word() as u32;
        let statuses = [Status::Code(number as u8), Status::Signal(9), Status::OutOfMemory];
        match self.below(4) {
            0 => Notice::Exited { status: self.pick(&statuses), peak_memory: self.word() },
            1 => Notice::OutOfMemory { name: self.bytes(MAX_REPLY), pid: number },
            2 => Notice::UnknownSyscall { number },
            _ => Notice::Observed { pages: alloc::vec![number; self.below(1000) as usize] },
        }
    }

    fn entry(&mut self) -> Entry {
        let kind = match self.below(4) {
            0 => archive::Kind::Folder,
            1 => archive::Kind::File { size: self.word() },
            2 => archive::Kind::Symlink { target: self.path() },
            _ => archive::Kind::HardLink { target: self.path() },
        };
        let (path, word) = (self.path(), self.word());
        Entry { path, kind, mode: word as u16, uid: word as u32, gid: 0, modified: word as i64 }
    }

    fn path(&mut self) -> Vec<u8> {
        (0..self.below(6)).map(|_| self.pick(b"aab../\0")).collect()
    }
}
