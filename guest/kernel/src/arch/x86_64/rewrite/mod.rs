//! Turning a file's busy `syscall` instructions into jumps to the kernel, which need no trap.
//!
//! 1. Each trap is counted for its site, a place in a file. So a site is known to be an instruction,
//!    and one that matters.
//! 2. At [`TRAPS`] of them, [`site`] looks for a detour that leaves every other path through the code
//!    as it was. If there is any doubt, the site stays as it is.
//! 3. The detour leads to a [stub](stubs), which says where to return to and enters the kernel.
//! 4. It is written into a copy of the file's page. All processes that run the file at the same
//!    address map that copy, and the file itself never changes. A library has the same address
//!    everywhere, as a rule: see [`Placement::for_library`](crate::mm::Placement::for_library).
//!
//! [`review`] moves a thread that stops in mid-detour to where it would have been without one, so the
//! rest of the kernel and signal handlers know nothing of this. A call returns to the end of its own
//! `syscall`, and restarts two bytes before that, as ever.
//!
//! A mapping gets the file's own pages back before it is moved or its protection changes, and all
//! mappings do when the file changes. A debugger reads the file's own bytes, and its breakpoints and
//! single steps are in the file's own code.

mod cpuid;
mod decode;
mod site;
mod stubs;
mod text;

use frame::arch::x86_64::Registers;
use frame::cpu::{Exception, Stop};
use frame::memory::Page;

pub use self::cpuid::tune_loader;
use self::site::{SITE_LENGTH, Witness};
use self::stubs::Work;
pub use self::stubs::{inherit_stubs, redirect_stubs};
pub use self::text::Rewrites;
use self::text::Text;
use super::syscall::SYSCALL;
use crate::mm::layout::LOW_STUBS;
use crate::mm::{self, Area, Memory, oom};
use crate::prelude::*;
use crate::process::Thread;

/// How often a site traps before it is rewritten. That costs about as much as these traps did.
const TRAPS: u32 = 16;
/// The same in a huge page, whose other pages must then be mapped one by one.
const TRAPS_IN_HUGE_PAGE: u32 = 512;

/// Takes note of why `thread` stopped, and returns what the kernel is to make of it.
#[inline]
pub fn review(thread: &Thread, stop: Stop) -> Stop {
    match stop {
        Stop::Jumped => stop,
        Stop::Syscall => {
            let registers = *thread.context.borrow().registers();
            // Unwinders and debuggers know a signal's frame by the bytes of this call.
            if registers.rax != u64::from(__NR_rt_sigreturn) {
                count_trap(&thread.memory(), &registers);
            }
            stop
        }
        _ => end_detour(thread, stop),
    }
}

fn count_trap(memory: &Memory, registers: &Registers) -> Option<()> {
    let site = registers.rip as usize - SITE_LENGTH;
    let area = memory.area_at(site)?;
    let text = Text::of(&area)?;
    let enough = if memory.space.borrow().is_huge(site) { TRAPS_IN_HUGE_PAGE } else { TRAPS };
    let first = || Some(Box::new((0, Witness::of(registers))));
    let is_due = text.claim(|rewrites| {
        let (traps, _) = rewrites.traps.entry(site).or_insert_with(first).as_deref_mut()?;
        *traps += 1;
        Some(*traps >= enough)
    });
    is_due??.then(|| rewrite_call(&text, site))?
}

fn rewrite_call(text: &Text, site: usize) -> Option<()> {
    let (_, witness) = *text.with(|rewrites| rewrites.traps.get_mut(&site)?.take())??;
    // The process may have written the instruction that trapped into a page of its own.
    text.rewrite(site, witness, |code, _| {
        (code.get(site..site + SITE_LENGTH)? == SYSCALL).then_some(Work::Syscall)
    })
}

/// Moves a thread that has stopped in mid-detour.
fn end_detour(thread: &Thread, stop: Stop) -> Stop {
    let (memory, address) = (thread.memory(), thread.context.borrow().instruction_pointer());
    let Some(((detour, work), done)) = stubs::detour_at(&memory, address) else { return stop };
    let lacks_stubs = matches!(stop, Stop::PageFault { execute: true, .. });
    // If there is no RAM for them, the process has been killed.
    if lacks_stubs && oom::retry(|| stubs::map(&mut memory.space.borrow_mut(), address)).is_err() {
        return Stop::Interrupted;
    }
    let mut context = thread.context.borrow_mut();
    let registers = context.registers_mut();
    if detour.is_in_padding {
        // Its `syscall` is gone, so the call is made now. A single step reports none either.
        registers.rip = (detour.site + SITE_LENGTH) as u64;
        (registers.rcx, registers.r11) = (registers.rip, registers.rflags);
        return Stop::Jumped;
    }
    if stop == Stop::Exception(Exception::Debug) && done == 0 {
        // The jump itself is no step of the program's, so this thread stays for one instruction.
        return Stop::Interrupted;
    }
    let moved = detour.moved();
    registers.rip = match work {
        _ if done <= moved.len() => moved.start + done,
        // Only rcx has changed since, which `syscall` sets anew.
        Work::Syscall => detour.site,
        // The question is gone, and the one moved instruction puts it back.
        Work::Identify(_) => moved.start,
    } as u64;
    if lacks_stubs { Stop::Interrupted } else { stop }
}

/// Rewrites every site that has trapped at all. Before a snapshot, that spares each run the traps.
pub fn all_that_trapped() {
    for memory in mm::all_memories() {
        for text in memory.areas().iter().filter_map(Text::of) {
            let sites = text.with(|it| Vec::from_iter(it.traps.keys().copied()));
            for site in sites.into_iter().flatten().filter(|site| text.area.range.contains(site)) {
                if !memory.space.borrow().is_huge(site) {
                    rewrite_call(&text, site);
                }
            }
        }
    }
}

/// Maps the rewritten pages of `range`, in `area`, where there is no page yet.
#[inline]
pub fn map_ahead(memory: &Memory, area: &Area, range: Range<usize>) {
    Text::of(area).filter(|_| !range.is_empty()).inspect(|text| text.map_ahead(memory, range));
}

/// Takes the stubs, and all that leads to them, out of the way of a new area at `range`.
#[inline]
pub fn make_way(memory: &Memory, range: &Range<usize>) {
    if range.start < LOW_STUBS.end && LOW_STUBS.start < range.end && memory.is_free(LOW_STUBS) {
        memory.areas().iter().for_each(|area| leave(memory, area));
        memory.space.borrow_mut().unmap(LOW_STUBS);
    }
}

/// Takes the rewritten pages out of `area`, which is about to change.
pub fn leave(memory: &Memory, area: &Area) {
    Text::of(area).inspect(|text| text.unmap(&mut memory.space.borrow_mut()));
}

/// Whether `page`, which is mapped at `at` in `area`, is a rewritten copy.
pub fn is_rewritten(area: &Area, at: usize, page: &Page) -> bool {
    let copy = Text::of(area).and_then(|text| text.with(|it| Some(it.pages.get(&at)?.id()))?);
    copy == Some(page.id())
}

/// Gives `memory` the file's own page at `address`, so that a single step there meets no detour.
pub fn show_own_code(memory: &Memory, address: usize) -> Option<()> {
    let (area, at) = (memory.area_at(address)?, mm::page_floor(address));
    let (_, access) = memory.space.borrow().get(at).filter(|it| is_rewritten(&area, at, &it.0))?;
    let own = memory.content_at(&area, at).ok()??;
    memory.space.borrow_mut().map(at, own, access).ok()
}

#[cfg(test)]
mod tests;
