//! Single steps, and the debug registers, which give a debugger its watchpoints.
//!
//! Not every KVM heeds a guest's own debug registers, so page faults do their work:
//!
//! 1. While the thread runs, each watched page denies the kind of access that is watched.
//! 2. After a fault there, the instruction runs alone, with nothing denied.
//! 3. It has hit a watchpoint if its access began among the watched bytes, or if it changed them.
//!
//! The pages are as they were whenever the kernel or another thread runs.

use frame::cpu::{Exception, Stop};
use frame::space::{Access, USER_END};

use super::rewrite;
use super::trap::Trap;
use crate::mm::{Memory, page_floor};
use crate::prelude::*;
use crate::process::{self, Thread};
use crate::sched::CpuPin;
use crate::signal::Info;

const TRAP_FLAG: u64 = 1 << 8;

const STATUS: usize = 6;
const CONTROL: usize = 7;
/// In the status: the breakpoints that were hit, a single step, and the bits that are always set.
const HITS: u64 = 0xf;
const STEPPED: u64 = 1 << 14;
const FIXED_STATUS: u64 = 0xffff_0ff0;

const DEBUG_TRAP: Stop = Stop::Exception(Exception::Debug);

/// What a breakpoint stops at, by its two bits in DR7.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Execution,
    Writes,
    Ports,
    Accesses,
}

struct Breakpoint {
    /// Its bit in the status.
    bit: u64,
    kind: Kind,
    bytes: Range<usize>,
}

impl Breakpoint {
    fn page(&self) -> Range<usize> {
        page_floor(self.bytes.start)..page_floor(self.bytes.start) + PAGE_SIZE
    }

    fn content(&self, memory: &Memory) -> [u8; 8] {
        let mut content = [0; 8];
        memory.space.borrow().read(self.bytes.start, &mut content[..self.bytes.len()]);
        content
    }

    fn deny(&self, access: Access) -> Access {
        match self.kind {
            Kind::Execution => Access { execute: false, ..access },
            Kind::Writes => Access { write: false, ..access },
            _ => Access { read: false, write: false, execute: false },
        }
    }
}

/// DR0 to DR7, as a tracer has set them.
#[derive(Clone, Copy, Default)]
pub struct DebugRegisters {
    words: [u64; 8],
    /// An instruction that has been stopped at, and is now to run.
    excused: Option<usize>,
}

impl DebugRegisters {
    pub(super) fn read(self, index: usize) -> u64 {
        self.words[index]
    }

    /// The registers after a tracer's write, if that leaves them sound.
    pub(super) fn with(mut self, index: usize, value: u64) -> Result<Self> {
        ensure(!matches!(index, 4 | 5), EIO)?;
        ensure(index >= STATUS || value < USER_END as u64, EINVAL)?;
        self.words[index] = value;
        let is_sound = |it: &Breakpoint| match it.kind {
            Kind::Execution => it.bytes.len() == 1,
            Kind::Ports => false,
            _ => it.bytes.start.is_multiple_of(it.bytes.len()),
        };
        ensure(self.breakpoints().iter().all(is_sound), EINVAL).map(|()| self)
    }

    /// Has `run` run `thread` under these registers, for one instruction if it `steps`.
    pub fn watch(
        &mut self,
        thread: &Thread,
        pin: &CpuPin,
        steps: bool,
        run: &dyn Fn() -> Stop,
    ) -> Stop {
        let (breakpoints, memory) = (self.breakpoints(), thread.memory());
        if breakpoints.is_empty() {
            pin.release();
        } else if frame::cpus::count() > 1 {
            // No other thread may use this memory while the pages deny what is watched.
            let all = process::all().into_iter().flat_map(|it| it.threads());
            all.filter(|it| it.shares_memory_with(thread)).for_each(|it| pin.add(&it.task));
            if frame::cpus::current() != 0 {
                return Stop::Interrupted;
            }
        }
        let here = || thread.context.borrow().instruction_pointer();
        let (start, excused) = (here(), self.excused.take());
        let (mut stop, was_denied) =
            deny_during(&memory, &breakpoints, &|| run_or_step(thread, steps, run));
        let mut hits = 0;
        if was_denied && let Stop::PageFault { address, write, execute } = stop {
            let is_excused = here() == start && excused == Some(start);
            let is_touched = |it: &Breakpoint| match it.kind {
                Kind::Execution => it.bytes.start == here() && !is_excused,
                kind => {
                    it.bytes.contains(&address) && !execute && (write || kind == Kind::Accesses)
                }
            };
            let before =
                Vec::from_iter(breakpoints.iter().map(|it| (is_touched(it), it.content(&memory))));
            if let Some(it) =
                breakpoints.iter().find(|it| it.kind == Kind::Execution && is_touched(it))
            {
                (self.words[STATUS], self.excused) = (FIXED_STATUS | it.bit, Some(here()));
                return DEBUG_TRAP;
            }
            stop = run_or_step(thread, true, run);
            for (it, (was_touched, content)) in breakpoints.iter().zip(before) {
                let is_hit =
                    was_touched || it.kind != Kind::Execution && it.content(&memory) != content;
                hits |= if is_hit { it.bit } else { 0 };
            }
            if stop == DEBUG_TRAP && hits == 0 && !steps {
                return Stop::Interrupted;
            }
        }
        if stop == DEBUG_TRAP {
            self.words[STATUS] = FIXED_STATUS | hits | if steps || hits == 0 { STEPPED } else { 0 };
        } else if here() == start {
            self.excused = excused;
        }
        stop
    }

    /// Those that are enabled.
    fn breakpoints(self) -> Vec<Breakpoint> {
        let control = self.words[CONTROL] as usize;
        let describe = |slot: usize| {
            let (start, bits) = (self.words[slot] as usize, control >> (16 + 4 * slot));
            let kind = [Kind::Execution, Kind::Writes, Kind::Ports, Kind::Accesses][bits & 3];
            Breakpoint { bit: 1 << slot, kind, bytes: start..start + [1, 2, 8, 4][bits >> 2 & 3] }
        };
        (0..4).filter(|slot| control >> (2 * slot) & 3 != 0).map(describe).collect()
    }
}

/// Calls `run` while the pages of `breakpoints` deny what they watch. Says if that is what stopped it.
fn deny_during(
    memory: &Memory,
    breakpoints: &[Breakpoint],
    run: &dyn Fn() -> Stop,
) -> (Stop, bool) {
    for it in breakpoints.iter().filter(|it| it.kind == Kind::Execution) {
        rewrite::show_own_code(memory, it.bytes.start);
    }
    let mut allowed = Vec::new();
    for it in breakpoints {
        memory.space.borrow_mut().update(it.page(), |_, _, access| {
            allowed.push((it.page(), access));
            it.deny(access)
        });
    }
    let stop = run();
    let is_ours = |(page, access): &(Range<usize>, Access)| match stop {
        Stop::PageFault { address, write, execute } if page.contains(&address) => {
            access.read && (access.write || !write) && (access.execute || !execute)
        }
        _ => false,
    };
    let was_denied = allowed.iter().any(is_ours);
    for (page, access) in allowed.into_iter().rev() {
        memory.space.borrow_mut().update(page, |_, _, _| access);
    }
    (stop, was_denied)
}

/// The trap flag is set only meanwhile, so that neither the tracer nor a handler finds it.
fn run_or_step(thread: &Thread, steps: bool, run: &dyn Fn() -> Stop) -> Stop {
    if !steps {
        return run();
    }
    let before = *thread.context.borrow().registers();
    rewrite::show_own_code(&thread.memory(), before.rip as usize);
    thread.context.borrow_mut().registers_mut().rflags |= TRAP_FLAG;
    let stop = run();
    thread.context.borrow_mut().registers_mut().rflags &= before.rflags | !TRAP_FLAG;
    stop
}

impl Thread {
    /// Raises the signal for a debug exception, of which `registers` have taken note.
    pub fn raise_debug_trap(&self, registers: DebugRegisters) {
        let status = registers.words[STATUS];
        let code =
            if status & STEPPED == 0 && status & HITS != 0 { TRAP_HWBKPT } else { TRAP_TRACE };
        let here = self.context.borrow().instruction_pointer();
        self.signals.trap.set(Trap { vector: 1, ..Trap::default() });
        self.force(Info::from_fault(SIGTRAP, code, here));
    }
}
