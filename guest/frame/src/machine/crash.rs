//! Reporting a crash: the reason and a backtrace, left for the host to put names to.

use core::fmt;
use core::panic::PanicInfo;

use abi::control;
use abi::control::MAX_BACKTRACE;
use abi::doorbell::Call;
use abi::layout::DIRECT_MAP;
use abi::ring::Shared;

use super::stacks;
use crate::arch;
use crate::physical::Physical;

/// The panic handler.
pub fn panic(info: &PanicInfo) -> ! {
    let frame_pointer = arch::frame_pointer();
    let message = info.message();
    match info.location() {
        Some(place) => report(format_args!("{message} ({place})"), None, frame_pointer),
        None => report(format_args!("{message}"), None, frame_pointer),
    }
}

pub fn report(reason: fmt::Arguments, instruction: Option<u64>, frame_pointer: u64) -> ! {
    // The chain may be broken, so it is followed only while it stays on a stack.
    let on_stack = |pointer: u64| {
        let is_frame =
            pointer.is_multiple_of(8) && stacks::hold(pointer) && stacks::hold(pointer + 8);
        is_frame.then(|| pointer - DIRECT_MAP)
    };
    let callers = core::iter::successors(on_stack(frame_pointer), |&frame| {
        on_stack(arch::caller_frame(frame).0)
    });
    let addresses =
        instruction.into_iter().chain(callers.map(|frame| arch::caller_frame(frame).1)).chain([0]);
    for (slot, address) in (0..MAX_BACKTRACE as u64).zip(addresses) {
        Physical.store(control!(backtrace) + 8 * slot, address);
    }
    let len = crate::host::put_text(reason);
    loop {
        super::ring(Call::Crash, len);
    }
}
