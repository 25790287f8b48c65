//! Watching a job for the host: a line for each of its system calls, or a [tally](super::tally).

use abi::message::{Status, StreamId};

use super::stream::Outgoing;
use super::tally::{self, Tally};
use crate::prelude::*;
use crate::process::{Process, Thread};
use crate::{sched, syscall};

/// Shared by every process of a job that is watched.
pub struct Tracer {
    lines: Option<Outgoing>,
    /// How many lines about processes that have gone still wait for room.
    unsent: Cell<usize>,
    pub(super) tally: Option<Tally>,
}

impl Tracer {
    /// None, unless the host has asked for something about the job `id`.
    pub(super) fn new(id: u32, lines: Option<StreamId>) -> Option<Rc<Self>> {
        let (lines, tally) = (lines.map(Outgoing::open), tally::take_asked(id));
        (lines.is_some() || tally.is_some())
            .then(|| Rc::new(Self { lines, unsent: 0.into(), tally }))
    }

    /// Counts a system call, and says whether it is to have a line.
    pub fn note_call(&self, number: u64) -> bool {
        self.tally.iter().for_each(|tally| tally.count_call(number));
        self.lines.is_some()
    }

    pub fn note_fault(&self) {
        self.tally.iter().for_each(Tally::count_fault);
    }

    /// The last thread of `process` has gone.
    pub fn note_end(self: Rc<Self>, process: &Process, status: Status) {
        self.tally.iter().for_each(|tally| tally.count_time_of(process));
        let Some(line) = self.lines.as_ref().and(syscall::describe_end(process.pid, status)) else {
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
    pub(super) async fn finish(&self) {
        let Some(lines) = &self.lines else { return };
        while self.unsent.get() > 0 {
            lines.queue().wait().await;
        }
        lines.end();
    }
}
