//! What the unit tests share.

use core::pin::pin;
use core::task::{Context, Poll, Waker};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::fs::tmpfs::{self, Tmpfs};
use crate::mm::{Area, Backing, Memory};
use crate::prelude::*;
use crate::process::{Process, Program, Thread};
use crate::syscall::{self, Call};
use crate::vfs::{Caller, Superblock, VFS};

/// Seeded random choices, for property tests.
pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u64() as usize % bound
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.fill_bytes(&mut bytes);
        bytes
    }
}

/// Root's process on an empty tmpfs, for which a test makes the system calls.
pub struct TestProcess {
    thread: Rc<Thread>,
    /// The start of its memory that is still unused.
    free: Cell<usize>,
}

impl TestProcess {
    const MEMORY: Range<usize> = 0x40_0000..0x50_0000;

    pub fn new() -> Self {
        let root = Tmpfs::new(|superblock| Ok(tmpfs::directory(superblock, 0o755)));
        VFS.mount_root(&Superblock::new(root)).unwrap();
        let memory = Memory::new().unwrap();
        memory.map(Area::new(Self::MEMORY, PROT_READ | PROT_WRITE, Backing::Anonymous));
        let program = Program {
            memory,
            entry: 0,
            stack_pointer: 0,
            executable: tmpfs::unnamed_file(b"test").into(),
            name: b"test".into(),
            credentials: Rc::default(),
        };
        Self {
            thread: Process::for_job(Caller::kernel(), program),
            free: Self::MEMORY.start.into(),
        }
    }

    /// Makes a system call that need not wait.
    pub fn call(&self, number: u32, given: &[u64]) -> Result<u64> {
        let arguments = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        let call = syscall::dispatch(&self.thread, Call { number: number.into(), arguments });
        match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => panic!("system call {number} waits"),
        }
    }

    /// The address of `length` new bytes of zeros.
    pub fn buffer(&self, length: usize) -> u64 {
        self.free.replace(self.free.get() + length) as u64
    }

    /// The address of a copy of `text` that ends with a zero.
    pub fn string(&self, text: &str) -> u64 {
        let address = self.buffer(text.len() + 1);
        self.thread.write(address as usize, text.as_bytes()).unwrap();
        address
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result {
        self.thread.write(address as usize, bytes)
    }

    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        self.thread.memory().read_array(address as usize, length as usize).unwrap()
    }
}
