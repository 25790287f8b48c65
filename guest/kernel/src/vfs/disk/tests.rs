//! Files that are larger than their share of RAM, as a program sees them.

use frame::machine::{disk_used, disk_writes, set_limits};

use crate::prelude::*;
use crate::testing::{Random, TestProcess};
use crate::vfs::{PAGE, usage};

const MIB: u64 = 1 << 20;
const RAM: u64 = 16 * MIB;

/// The most that one call moves.
const CHUNK: u64 = 600_000;

struct Program {
    process: TestProcess,
    buffer: u64,
}

impl Program {
    fn new(disk: u64, host_room: u64) -> Self {
        set_limits(RAM, disk, host_room);
        let process = TestProcess::new();
        Self { buffer: process.buffer(CHUNK as usize), process }
    }

    fn create(&self, name: &str) -> u64 {
        let (path, flags) = (self.process.string(name), (O_CREAT | O_RDWR).into());
        let fd = self.process.call(__NR_open, &[path, flags, 0o600]).unwrap();
        self.process.call(__NR_unlink, &[path]).and(Ok(fd)).unwrap()
    }

    fn write(&self, fd: u64, position: u64, bytes: &[u8]) -> Result<u64> {
        self.process.write(self.buffer, bytes)?;
        self.process.call(__NR_pwrite64, &[fd, self.buffer, bytes.len() as u64, position])
    }

    fn read(&self, fd: u64, position: u64, most: u64) -> Vec<u8> {
        let count = self.process.call(__NR_pread64, &[fd, self.buffer, most, position]);
        self.process.read(self.buffer, count.unwrap())
    }

    fn map(&self, fd: u64, length: u64, flags: u32) -> u64 {
        let protection = (PROT_READ | PROT_WRITE).into();
        self.process.call(__NR_mmap, &[0, length, protection, flags.into(), fd, 0]).unwrap()
    }

    /// Writes until that fails. Returns the bytes written, and the error.
    fn fill(&self, fd: u64) -> (u64, Errno) {
        let mut size = 0;
        loop {
            match self.write(fd, size, &[7; CHUNK as usize]) {
                Ok(count) => size += count,
                Err(errno) => return (size, errno),
            }
        }
    }
}

fn check_against_vectors(seed: u64) {
    const SIZE: u64 = 7 * MIB;
    let (program, mut random) = (Program::new(100 * MIB, u64::MAX), Random::new(seed));
    let noise = random.bytes(2 * CHUNK as usize);
    let mut files = ["a", "b", "c"].map(|name| {
        let fd = program.create(name);
        (fd, (name != "c").then(|| program.map(fd, SIZE + CHUNK, MAP_SHARED)), Vec::new())
    });
    let call = |number, arguments: &[u64]| program.process.call(number, arguments).unwrap();
    for _ in 0..150 {
        let (fd, mapping, model) = &mut files[random.below(3)];
        let length = 1 + random.below(CHUNK as usize);
        let (start, bytes) =
            (random.below(SIZE as usize), &noise[random.below(length)..][..length]);
        let inside = start.min(model.len())..(start + length).min(model.len());
        let (fd, position, count) = (*fd, start as u64, length as u64);
        match (random.below(16), *mapping) {
            (0, _) => {
                call(__NR_ftruncate, &[fd, position]);
                model.resize(start, 0);
            }
            (1, _) => {
                let mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
                call(__NR_fallocate, &[fd, mode.into(), position, count]);
                model[inside].fill(0);
            }
            (2, _) => {
                call(__NR_fallocate, &[fd, 0, position, count]);
                model.resize(model.len().max(start + length), 0);
            }
            (3..6, Some(address)) => {
                program.process.write(address + position, &bytes[..inside.len()]).unwrap();
                model[inside.clone()].copy_from_slice(&bytes[..inside.len()]);
            }
            (6..8, Some(address)) => {
                let found = program.process.read(address + position, inside.len() as u64);
                assert!(found == model[inside], "seed {seed}");
            }
            (8..10, _) => {
                for (at, part) in (0..).step_by(length).zip(model.chunks(length)).take(40) {
                    assert!(program.read(fd, at, count) == part, "seed {seed}");
                }
            }
            _ => {
                assert_eq!(program.write(fd, position, bytes), Ok(count));
                model.resize(model.len().max(start + length), 0);
                model[start..start + length].copy_from_slice(bytes);
            }
        }
    }
    assert!(disk_used() > 0);
    for (fd, _, model) in files {
        let parts = (0..).step_by(CHUNK as usize).zip(model.chunks(CHUNK as usize));
        parts.for_each(|(at, part)| assert!(program.read(fd, at, CHUNK) == part, "seed {seed}"));
        call(__NR_ftruncate, &[fd, 0]);
    }
    assert_eq!((disk_used(), usage::cached_bytes(), usage::FOR_DISK.get()), (0, 0, 0));
}

#[test]
fn reads_writes_and_mappings_match_vectors() {
    // Each thread has a machine of its own.
    (0..4).for_each(|seed| std::thread::spawn(move || check_against_vectors(seed)).join().unwrap());
}

#[test]
fn a_private_mapping_keeps_its_changes_while_the_file_leaves_ram() {
    let program = Program::new(2 * RAM, u64::MAX);
    let fd = program.create("a");
    let (size, _) = program.fill(fd);
    let address = program.map(fd, size, MAP_PRIVATE);
    program.process.write(address + PAGE, b"own").unwrap();
    (0..size).step_by(PAGE_SIZE).for_each(|at| drop(program.process.read(address + at, 1)));
    assert_eq!(program.process.read(address + PAGE - 1, 5), b"\x07own\x07");
    assert_eq!(program.read(fd, PAGE, 3), [7; 3]);
}

#[test]
fn a_hole_that_is_only_read_takes_no_room_and_shows_later_writes() {
    let program = Program::new(MIB, u64::MAX);
    let fd = program.create("a");
    program.process.call(__NR_ftruncate, &[fd, 8 * MIB]).unwrap();
    let [one, other, own] =
        [MAP_SHARED, MAP_SHARED, MAP_PRIVATE].map(|it| program.map(fd, 8 * MIB, it));
    let read = |address| program.process.read(address, 1)[0];
    for address in [one, other] {
        assert!((0..8 * MIB).step_by(PAGE_SIZE).all(|at| read(address + at) == 0));
    }
    program.process.write(own + PAGE, b"p").unwrap();
    assert_eq!((usage::FOR_DISK.get(), read(one + PAGE)), (0, 0));

    program.write(fd, 0, b"w").and(program.process.write(one + PAGE, b"m")).unwrap();
    program.process.call(__NR_fallocate, &[fd, 0, 2 * PAGE, PAGE]).unwrap();
    program.process.write(other + 2 * PAGE, b"f").unwrap();
    for address in [one, other] {
        assert_eq!([0, 1, 2].map(|page| read(address + page * PAGE)), *b"wmf");
    }
    assert_eq!(read(own + PAGE), b'p');
}

#[test]
fn a_writable_mapping_that_is_only_read_stores_nothing() {
    let program = Program::new(2 * RAM, u64::MAX);
    let fd = program.create("a");
    let (size, _) = program.fill(fd);
    let address = program.map(fd, size, MAP_SHARED);
    let read_all =
        || (0..size).step_by(PAGE_SIZE).for_each(|at| drop(program.process.read(address + at, 1)));
    // By then all that `fill` has written has been stored.
    (0..2).for_each(|_| read_all());
    let written = disk_writes();
    read_all();
    assert_eq!(disk_writes(), written);
}

#[test]
fn the_limit_is_exact_and_a_removed_file_gives_it_back() {
    let program = Program::new(20 * MIB, u64::MAX);
    for _ in 0..2 {
        let fd = program.create("a");
        assert_eq!(program.fill(fd), (20 * MIB, ENOSPC));
        assert_eq!(usage::disk_capacity().free, 0);
        assert_eq!(program.write(fd, 5, &[1; 9999]), Ok(9999));
        program.process.call(__NR_close, &[fd]).unwrap();
        assert_eq!((disk_used(), usage::disk_capacity().free), (0, 20 * MIB));
    }
}

#[test]
fn a_full_host_stops_the_writer_and_loses_nothing() {
    let program = Program::new(100 * MIB, 5 * MIB);
    let (fd, promised) = (program.create("a"), usage::disk_capacity().free);
    let (size, errno) = program.fill(fd);
    assert!(errno == ENOSPC && size.abs_diff(promised) < MIB, "{size} of {promised}");
    for position in (0..size).step_by(CHUNK as usize) {
        assert!(program.read(fd, position, CHUNK).iter().all(|&byte| byte == 7));
    }
}
