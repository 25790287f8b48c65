//! Checks of the ways into user code and back.

use alloc::format;
use alloc::string::String;

use frame::arch::x86_64::{Registers, vector_state_size};
use frame::cpu::{Exception, Stop, UserContext};
use frame::space::AddressSpace;
use frame::{clock, host};

use crate::programs::{DATA, Program, WRITE, page_of, space};

/// Runs until something other than an interrupt.
pub fn run(context: &mut UserContext, space: &mut AddressSpace) -> Stop {
    loop {
        match context.run(space) {
            Stop::Interrupted => _ = host::take_attention(),
            stop => return stop,
        }
    }
}

pub fn syscalls() {
    let (mut space, mut context) = (space(), Program::Syscalls.start(1, 2));
    let registers = context.registers_mut();
    // Direction, alignment checks and carry, which must not reach the kernel; and I/O privilege.
    let rflags = 0x4_0401 | 0x3000;
    *registers = Registers { r8: 3, r9: 4, r10: 5, r12: 6, r13: 7, r14: 8, rflags, ..*registers };
    *registers = Registers { r15: 9, rbp: 10, rbx: 11, rdx: 12, rax: 13, rsp: 1, ..*registers };
    let rip = registers.rip + 2;
    let expected = Registers { rip, rcx: rip, rflags: 0x4_0603, ..*registers };
    for _ in 0..1000 {
        assert_eq!(run(&mut context, &mut space), Stop::Syscall);
        assert_eq!(Registers { r11: 0, ..*context.registers() }, expected);
    }
}

pub fn exceptions() {
    let mut space = space();
    let fault = |address, write, execute| Stop::PageFault { address, write, execute };
    for (program, rdi, stop, advance) in [
        (Program::Load, 8, fault(8, false, false), 0),
        (Program::Store, crate::programs::CODE, fault(crate::programs::CODE, true, false), 0),
        (Program::Load, 1 << 60, Stop::Exception(Exception::Protection), 0),
        (Program::Load, usize::MAX - 7, fault(usize::MAX - 7, false, false), 0),
        (Program::Divide, 0, Stop::Exception(Exception::Divide), 2),
        (Program::Breakpoint, 0, Stop::Exception(Exception::Breakpoint), 1),
        (Program::Invalid, 0, Stop::Exception(Exception::InvalidInstruction), 0),
        (Program::MaskInterrupts, 0, Stop::Exception(Exception::Protection), 0),
        (Program::ReadPort, 0, Stop::Exception(Exception::Protection), 0),
    ] {
        let mut context = program.start(rdi, 0);
        assert_eq!(run(&mut context, &mut space), stop, "{program:?}");
        assert_eq!(context.registers().rip as usize, program.address() + advance, "{program:?}");
    }
    for (rip, stop) in [
        (DATA, fault(DATA, false, true)),
        (usize::MAX, fault(usize::MAX, false, true)),
        (1 << 47, Stop::Exception(Exception::Protection)),
    ] {
        assert_eq!(run(&mut UserContext::new(rip, 0), &mut space), stop);
    }
    let mut stepped = Program::Load.start(DATA, 0);
    stepped.registers_mut().rflags |= 0x100;
    assert_eq!(run(&mut stepped, &mut space), Stop::Exception(Exception::Debug));
}

/// Interrupts land in user code, the kernel and the stubs between. One that was lost would leave a
/// thread spinning, and one that damaged a thread would end in its `ud2`.
pub fn preemption() {
    let mut threads = [(0x1111, 0), (0x2222, 1), (0x3333, 0)].map(|(mark, calls)| {
        let mut context = Program::Guard.start(mark, calls);
        context.set_tls(mark as u64);
        context.set_gs_base(mark as u64);
        (context, space())
    });
    let end = clock::monotonic() + 300_000_000;
    for turn in (0_u64..).take_while(|&turn| turn < 600 || clock::monotonic() < end) {
        let (context, space) = &mut threads[turn as usize % 3];
        let deadline =
            clock::monotonic() + if turn % 50 == 0 { 3_000_000 } else { turn * 7919 % 90_000 };
        while clock::monotonic() < deadline {
            host::take_attention();
            host::prepare_to_run(Some(deadline));
            // The attention may have been for this very deadline.
            if clock::monotonic() < deadline {
                let stop = context.run(space);
                assert!(matches!(stop, Stop::Syscall | Stop::Interrupted), "{stop:?}");
            }
        }
        match turn % 7 {
            0 => *context = context.duplicate(),
            1 => {
                let image = context.save_vector_state();
                context.reset_vector_state();
                assert!(context.restore_vector_state(&image));
            }
            _ => {}
        }
    }
    assert!(threads.iter().all(|(context, _)| context.registers().rbx > 0));
}

pub fn vector_images() {
    let (mut space, mut context) = (space(), Program::Syscalls.start(0, 0));
    let mut image = context.save_vector_state();
    assert_eq!(image.len(), vector_state_size());
    for index in 0..image.len() {
        let byte = core::mem::replace(&mut image[index], 0xff);
        let is_reserved = (26..28).contains(&index) || (520..576).contains(&index);
        assert_eq!(context.restore_vector_state(&image), !is_reserved, "byte {index}");
        assert_eq!(run(&mut context, &mut space), Stop::Syscall);
        image[index] = byte;
    }
    assert!(context.restore_vector_state(&image[..512]));
    assert!(!context.restore_vector_state(&image[..513]));
}

pub fn sleep() {
    let (busy, deadline) = (clock::cpu_time(), clock::monotonic() + 300_000_000);
    while clock::monotonic() < deadline {
        host::take_attention();
        host::idle(Some(deadline));
    }
    assert!(clock::cpu_time() - busy < 150_000_000);
}

/// What the frame's operations cost on this host.
pub fn costs() -> String {
    fn time(mut work: impl FnMut(usize)) -> u64 {
        let started = clock::monotonic();
        (0..2000).for_each(&mut work);
        (clock::monotonic() - started) / 2000
    }
    let (mut one, mut other) = (space(), space());
    let mut context = Program::Syscalls.start(0, 0);
    let syscall = time(|_| _ = run(&mut context, &mut one));
    let switch =
        time(|turn| _ = run(&mut context, if turn % 2 == 0 { &mut one } else { &mut other }));
    let fault = time(|_| _ = run(&mut Program::Load.start(0, 0), &mut one));
    let touch = time(|page| {
        let at = 2 * DATA + 4096 * page;
        one.map(at, page_of(&[]), WRITE).unwrap();
        run(&mut Program::Store.start(at, 0), &mut one);
    });
    let process = time(|_| _ = run(&mut Program::Store.start(DATA, 0), &mut space()));
    format!("ns: syscall {syscall}, switch {switch}, fault {fault}, touch {touch}, space {process}")
}
