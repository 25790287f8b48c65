//! The moment after a job's end in which its helpers finish, such as the `tee` of
//! `exec > >(tee log)`.
//!
//! What the job has left in the background may hold its output for ever, so that being closed cannot
//! be waited for. The wait ends when none of those processes can go on by itself, or at a limit.

use crate::fs::pipe;
use crate::prelude::*;
use crate::process::{self, Process};
use crate::sched::{self, Alarm, Events};
use crate::time::{self, MILLISECOND, SECOND};
use crate::vfs::Inode;

/// How often the processes are looked at.
const TICK: u64 = MILLISECOND;

/// How long the wait may be, and how much output it may add.
struct Limit {
    time: u64,
    bytes: usize,
}

/// For a process that is busy, and may well stay so.
const SHORT: Limit = Limit { time: SECOND / 2, bytes: 1 << 20 };

/// For a filter whose input has ended, and which is thus about to end too.
const LONG: Limit = Limit { time: 2 * SECOND, bytes: 64 << 20 };

pub struct Linger {
    session: u32,
    /// The job's standard input, and its outputs.
    input: u64,
    outputs: Vec<u64>,
    /// Time in which the host's reader held the output up is not counted.
    spent: u64,
    next_look: u64,
    /// Whether the last look found a filter whose input has ended.
    pub awaits_filter: bool,
}

impl Linger {
    /// For the job with this first process, given the inodes of its standard streams.
    pub fn new(first: &Process, input: u64, outputs: Vec<u64>) -> Self {
        Self { session: first.pid, input, outputs, spent: 0, next_look: 0, awaits_filter: false }
    }

    /// Whether to wait on, after `sent` bytes. With `is_held_up`, more wait for the host's reader.
    pub fn goes_on(&mut self, sent: usize, is_held_up: bool) -> bool {
        if time::until(self.next_look) > 0 {
            return true;
        }
        let mut helpers = process::all();
        helpers.retain(|process| process.status().is_none() && self.concerns(process));
        let has_ended = |it: &Rc<Process>| self.piped_input(it).contains(Events::HUNG_UP);
        self.awaits_filter = helpers.iter().any(has_ended);
        let limit = if self.awaits_filter { LONG } else { SHORT };
        let end = time::after(limit.time.saturating_sub(self.spent));
        let has_work = |process: &Rc<Process>| {
            // A pause counts as work only in a filter: `sleep 1 &` has nothing to finish.
            let is_fed = !self.piped_input(process).is_empty();
            let thread = process.pick_thread(|thread| {
                thread.task.is_runnable()
                    || is_fed && thread.wakes_at.get().is_some_and(|it| it < end)
            });
            thread.is_some()
        };
        let is_within = self.spent < limit.time && sent < limit.bytes;
        let goes_on = is_within && (is_held_up || helpers.iter().any(has_work));
        self.next_look = time::after(TICK);
        goes_on
    }

    /// Sleeps until the current task is woken, or it is time for another look.
    pub async fn wait(&mut self, is_held_up: bool) {
        if is_held_up {
            return sched::park().await;
        }
        let (start, task) = (time::after(0), Rc::downgrade(&sched::current()));
        let _alarm = Alarm::set(self.next_look, task);
        sched::park().await;
        self.spent += time::after(0) - start;
    }

    /// Whether it holds an output, or may feed a process that does.
    fn concerns(&self, process: &Process) -> bool {
        let descriptors = process.descriptors();
        let is_output = |inode: &Inode| self.outputs.contains(&inode.number);
        let holds = |fd| descriptors.get(fd).is_ok_and(|file| is_output(&file.inode));
        process.session_id() == self.session || descriptors.numbers().into_iter().any(holds)
    }

    /// The state of its standard input, if that is a pipe from another process.
    fn piped_input(&self, process: &Process) -> Events {
        let file = process.descriptors().get(0).ok();
        let file =
            file.filter(|it| it.inode.number != self.input && it.downcast::<pipe::End>().is_some());
        file.map_or(Events::empty(), |it| it.ops().poll() & (Events::READABLE | Events::HUNG_UP))
    }
}
