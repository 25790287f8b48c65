//! Times basic operations through the C library, as ordinary programs do them. It prints what the
//! static probe does.
//!
//! It is linked with glibc, and uses only what musl has too. So musl's loader can run it, and is
//! then its library. With the argument `musl` it times only the system call.
#![no_std]
#![no_main]

#[expect(dead_code, reason = "only the static probe computes")]
mod work;

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int};
use core::hint::black_box;

const PAGE: usize = 4096;
const HEAP: usize = 128 << 20;

#[link(name = "c")]
unsafe extern "C" {
    safe fn getppid() -> c_int;
    safe fn getpid() -> c_int;
    safe fn fork() -> c_int;
    safe fn close(fd: c_int) -> c_int;
    safe fn malloc(size: usize) -> *mut u8;
    safe fn _exit(status: c_int) -> !;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    fn execv(path: *const c_char, argv: *const *const c_char) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn write(fd: c_int, bytes: *const u8, len: usize) -> isize;
    fn unlink(path: *const c_char) -> c_int;
    fn dprintf(fd: c_int, format: *const c_char, ...) -> c_int;
    fn sprintf(text: *mut c_char, format: *const c_char, ...) -> c_int;
}

/// The usual start files would ask for the version of glibc that the build's host has.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() {
    naked_asm!("mov rdi, [rsp + 8]", "mov rsi, [rsp + 16]", "and rsp, -16", "call {}", sym main);
}

extern "C" fn main(program: *const c_char, argument: *const c_char) -> ! {
    for _ in 0..work::REPEATS {
        // SAFETY: an argument is a string.
        match unsafe { argument.as_ref() }.map(|&first| first as u8) {
            None => {
                measure(c"glibc-call", 2000, null_calls);
                measure(c"create-remove", 100, small_files);
                measure(c"dynamic-exec", 10, |count| fork_and_exec(program, count));
                measure(c"heap-touch", 512, touch_heap);
            }
            Some(b'm') => measure(c"musl-call", 2000, null_calls),
            Some(_) => break,
        }
    }
    _exit(0)
}

fn measure(name: &CStr, count: u64, operations: impl Fn(u64) -> u64) {
    let started = now();
    let answer = black_box(operations(count));
    let elapsed = now() - started;
    // SAFETY: the values are those that the format names.
    unsafe { dprintf(1, c"%s %lu %lu %lu\n".as_ptr(), name.as_ptr(), count, elapsed, answer) };
}

fn null_calls(count: u64) -> u64 {
    (0..count).filter(|_| getppid() >= 0).count() as u64
}

/// Creates, writes and removes a file of 100 bytes, in a file system that lives in memory.
fn small_files(count: u64) -> u64 {
    static CONTENT: [u8; 100] = [7; 100];
    let (mut name, create_new_to_write) = ([0; 64], 0o301);
    // SAFETY: the name has room for any number.
    unsafe { sprintf(name.as_mut_ptr(), c"/dev/shm/thawbox-probe-%d".as_ptr(), getpid()) };
    // SAFETY: the name is a string, and the content has the length that is given.
    let survives = |_: &u64| unsafe {
        let file = open(name.as_ptr(), create_new_to_write, 0o600);
        let written = write(file, CONTENT.as_ptr(), CONTENT.len());
        close(file) == 0 && unlink(name.as_ptr()) == 0 && written == CONTENT.len() as isize
    };
    (0..count).filter(survives).count() as u64
}

fn fork_and_exec(program: *const c_char, count: u64) -> u64 {
    let succeeds = |_: &u64| {
        let (child, mut status) = (fork(), -1);
        if child == 0 {
            // SAFETY: these are strings, and a null pointer ends them.
            unsafe { execv(program, [program, c"exit".as_ptr(), core::ptr::null()].as_ptr()) };
            _exit(1);
        }
        waitpid(child, &mut status, 0) == child && status == 0
    };
    (0..count).filter(succeeds).count() as u64
}

/// `count` is a power of two, so an odd step visits each place once. The heap is never freed, or the
/// next would be given pages that the host has already touched.
fn touch_heap(count: u64) -> u64 {
    let heap = malloc(HEAP);
    assert!(!heap.is_null());
    let holds = |&index: &u64| {
        let place = (index * 193 % count) as usize * (HEAP / count as usize) + PAGE;
        // SAFETY: it lies in the new allocation.
        unsafe {
            heap.add(place).write_volatile(1);
            heap.add(place).read_volatile() == 1
        }
    };
    (0..count).filter(holds).count() as u64
}

fn now() -> u64 {
    let (monotonic, mut time) = (1, [0; 2]);
    clock_gettime(monotonic, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    _exit(101)
}
