//! Watching a job for the host: a line for each of its system calls, or [counts](super::counters).

use abi::message::{Counts, Status, StreamId};

use super::counters::{self, Counters};
use super::{Process, Thread};
use crate::channel::stream::Outgoing;
use crate::prelude::*;
use crate::sched;

/// The signals from 1 on, without their `SIG`.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
const FIRST_REAL_TIME: u8 = 32;

/// Shared by every process of a job that is watched.
pub struct Tracer {
    lines: Option<Outgoing>,
    /// How many lines about processes that have gone still wait for room.
    unsent: Cell<usize>,
    counters: Option<Counters>,
}

impl Tracer {
    /// None, unless the host has asked for something about the job `id`.
    pub fn new(id: u32, lines: Option<StreamId>) -> Option<Rc<Self>> {
        let (lines, counters) = (lines.map(Outgoing::open), counters::take_asked(id));
        (lines.is_some() || counters.is_some())
            .then(|| Rc::new(Self { lines, unsent: 0.into(), counters }))
    }

    /// `process` is the job's first.
    pub fn note_start(&self, process: &Process) {
        self.counters.iter().for_each(|counters| counters.begin(process));
    }

    /// The counts so far, if they are kept, with each system call under the name from `name_of`.
    pub fn counts(self: &Rc<Self>, name_of: fn(u64) -> Option<&'static str>) -> Option<Counts> {
        let (counters, mut living) = (self.counters.as_ref()?, super::all());
        living.retain(|it| it.tracer.borrow().as_ref().is_some_and(|it| Rc::ptr_eq(it, self)));
        Some(counters.counts(&living, name_of))
    }

    /// Counts a system call, and says whether it is to have a line.
    pub fn note_call(&self, number: u64) -> bool {
        self.counters.iter().for_each(|counters| counters.count_call(number));
        self.lines.is_some()
    }

    pub fn note_fault(&self) {
        self.counters.iter().for_each(Counters::count_fault);
    }

    /// The last thread of `process` has gone.
    pub fn note_end(self: Rc<Self>, process: &Process, status: Status) {
        self.counters.iter().for_each(|counters| counters.count_time_of(process));
        let Some(line) = self.lines.as_ref().and(describe_end(process.pid, status)) else {
            return;
        };
        self.unsent.update(|count| count + 1);
        sched::spawn_service(async move {
            self.send_unless(&line, || false).await;
            self.unsent.update(|count| count - 1);
            self.lines.iter().for_each(|lines| lines.queue().wake());
        });
    }

    /// Sends one whole line. A host that reads slowly slows the thread.
    pub async fn send(&self, thread: &Thread, line: &str) {
        self.send_unless(line, || thread.is_dying() && thread.process.is_exiting()).await;
    }

    async fn send_unless(&self, line: &str, gives_up: impl Fn() -> bool) {
        let Some(lines) = &self.lines else { return };
        while lines.room().is_ok_and(|room| room < line.len()) {
            if gives_up() {
                return;
            }
            lines.queue().wait().await;
        }
        let _ = lines.send(line.as_bytes());
    }

    /// Ends the stream, after the last lines about the job's processes.
    pub async fn finish(&self) {
        let Some(lines) = &self.lines else { return };
        while self.unsent.get() > 0 {
            lines.queue().wait().await;
        }
        lines.end();
    }
}

/// The line for a process that did not end by a call of its own.
fn describe_end(pid: u32, status: Status) -> Option<String> {
    let signal = match status {
        Status::Code(_) => return None,
        Status::OutOfMemory => "KILL (out of memory)".into(),
        Status::Signal(number @ FIRST_REAL_TIME..) => format!("RT_{}", number - FIRST_REAL_TIME),
        Status::Signal(number) => {
            SIGNALS.split(' ').nth(usize::from(number).checked_sub(1)?)?.into()
        }
    };
    Some(format!("[{pid}] +++ killed by SIG{signal} +++\n"))
}
