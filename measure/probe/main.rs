//! Times basic operations from inside a sandbox. It is static and uses no library, so the same
//! instructions run under every peer.
//!
//! For each measurement it prints a line `NAME OPERATIONS NANOSECONDS ANSWER`. The answer is the
//! number of operations that did what they should, or the result of the computation.
#![no_std]
#![no_main]

mod work;

use core::arch::{asm, naked_asm};
use core::ffi::CStr;
use core::hint::black_box;

const PAGE: usize = 4096;

const READ: usize = 0;
const WRITE: usize = 1;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const MMAP: usize = 9;
const MADVISE: usize = 28;
const GETPID: usize = 39;
const FORK: usize = 57;
const EXECVE: usize = 59;
const WAIT4: usize = 61;
const CHDIR: usize = 80;
const UNLINK: usize = 87;
const GETPPID: usize = 110;
const CLOCK_GETTIME: usize = 228;
const EXIT_GROUP: usize = 231;

/// Makes a system call with up to four arguments. A fifth is -1 and a sixth 0, as `mmap` needs.
macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {{
        let [a, b, c, d, ..] = [$($argument as usize,)* 0, 0, 0, 0];
        let result: isize;
        // SAFETY: each caller passes live buffers of the sizes that its call uses.
        unsafe {
            asm!(
                "syscall", inlateout("rax") $number => result, in("rdi") a, in("rsi") b,
                in("rdx") c, in("r10") d, in("r8") -1_isize, in("r9") 0_usize, lateout("rcx") _,
                lateout("r11") _, options(nostack),
            );
        }
        result
    }};
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() {
    naked_asm!("mov rdi, [rsp]", "mov rsi, [rsp + 8]", "call {}", sym main);
}

extern "C" fn main(arguments: usize, program: usize) -> ! {
    // With an argument it is the child of `fork_and_exec`.
    if arguments == 1 {
        for _ in 0..work::REPEATS {
            measure(c"system-call", 2000, null_calls);
            measure(c"fork-exec", 5, |count| fork_and_exec(program, count));
            measure(c"page-fault", 1024, |count| touch_pages(count, PAGE));
            measure(c"scattered-fault", 128, |count| touch_pages(count, 64 * PAGE));
            measure(c"small-file", 50, small_files);
            measure(c"computation", 4, |count| work::compute(black_box(count * work::STEPS)));
        }
    }
    exit(0)
}

fn measure(name: &CStr, count: u64, operations: impl Fn(u64) -> u64) {
    let started = now();
    let answer = black_box(operations(count));
    let elapsed = now() - started;
    print(name.to_bytes());
    [count, elapsed, answer].into_iter().for_each(print_number);
    print(b"\n");
}

fn null_calls(count: u64) -> u64 {
    (0..count).filter(|_| call!(GETPPID) >= 0).count() as u64
}

fn fork_and_exec(program: usize, count: u64) -> u64 {
    let succeeds = |_: &u64| {
        let (child, mut status) = (call!(FORK), -1_i32);
        if child == 0 {
            let argv = [program, program, 0];
            call!(EXECVE, program, argv.as_ptr(), argv[2..].as_ptr());
            exit(1);
        }
        call!(WAIT4, child, &raw mut status) == child && status == 0
    };
    (0..count).filter(succeeds).count() as u64
}

/// The mapping stays, or the next would be given pages that the host has already touched.
fn touch_pages(count: u64, stride: usize) -> u64 {
    let (read_write, private_anonymous, no_huge_pages) = (3, 0x22, 15);
    let len = count as usize * stride;
    let start = call!(MMAP, 0, len, read_write, private_anonymous);
    assert!(start > 0);
    call!(MADVISE, start, len, no_huge_pages);
    let holds = |&index: &u64| {
        let byte = (start as usize + index as usize * stride) as *mut u8;
        // SAFETY: it lies in the new mapping.
        unsafe {
            byte.write_volatile(1);
            byte.read_volatile() == 1
        }
    };
    (0..count).filter(holds).count() as u64
}

/// Creates, writes, reads and removes a file of one page, in a file system that lives in memory.
fn small_files(count: u64) -> u64 {
    static CONTENT: [u8; PAGE] = [7; PAGE];
    static mut BACK: [u8; PAGE] = [0; PAGE];
    let create_new_to_write = 0o301;
    assert!(call!(CHDIR, c"/dev/shm".as_ptr()) == 0);
    let (mut name, pid) = (*b"thawbox-probe-......\0", call!(GETPID));
    for (place, letter) in name[14..20].iter_mut().enumerate() {
        *letter = b'a' + (pid >> (4 * place) & 15) as u8;
    }
    let survives = |_: &u64| {
        let file = call!(OPEN, name.as_ptr(), create_new_to_write, 0o600);
        let written = call!(WRITE, file, CONTENT.as_ptr(), PAGE);
        call!(CLOSE, file);
        let file = call!(OPEN, name.as_ptr());
        let read = call!(READ, file, &raw mut BACK, PAGE);
        call!(CLOSE, file);
        call!(UNLINK, name.as_ptr()) == 0 && written == read && read == PAGE as isize
    };
    (0..count).filter(survives).count() as u64
}

fn now() -> u64 {
    let (monotonic, mut time) = (1, [0_u64; 2]);
    call!(CLOCK_GETTIME, monotonic, time.as_mut_ptr());
    time[0] * 1_000_000_000 + time[1]
}

fn print_number(number: u64) {
    let (mut text, mut at, mut rest) = ([b' '; 21], 20, number);
    loop {
        text[at] = b'0' + (rest % 10) as u8;
        (at, rest) = (at - 1, rest / 10);
        if rest == 0 {
            return print(&text[at..]);
        }
    }
}

fn print(text: &[u8]) {
    call!(WRITE, 1, text.as_ptr(), text.len());
}

fn exit(status: u8) -> ! {
    loop {
        call!(EXIT_GROUP, status);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(101)
}
