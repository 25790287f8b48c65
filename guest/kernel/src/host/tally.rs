//! Counting what a job asks of the kernel.

use abi::message::Counts;

use super::Tracer;
use crate::prelude::*;
use crate::process::{self, Process};
use crate::syscall;

/// Linux numbers no system call this high, so all from here on are counted as one.
const UNKNOWN: u64 = 1024;

frame::global! {
    /// The jobs that are to be counted, and have yet to be spawned.
    static ASKED: RefCell<BTreeSet<u32>> = RefCell::default();
}

pub fn ask_for(job: u32) {
    ASKED.borrow_mut().insert(job);
}

pub fn take_asked(job: u32) -> Option<Tally> {
    // A look that changes nothing writes to no page.
    let is_asked = ASKED.borrow().contains(&job);
    (is_asked && ASKED.borrow_mut().remove(&job)).then(Tally::default)
}

#[derive(Default)]
pub struct Tally {
    calls: RefCell<BTreeMap<u64, u64>>,
    page_faults: Cell<u64>,
    /// The nanoseconds in programs and in the kernel, of the processes that have ended.
    spent: Cell<[u64; 2]>,
    /// The same, of a runtime before it became the job.
    spent_before: Cell<[u64; 2]>,
}

fn times_of(process: &Process) -> [u64; 2] {
    let usage = process.usage();
    [usage.user, usage.system]
}

fn sum([a, b]: [u64; 2], [c, d]: [u64; 2]) -> [u64; 2] {
    [a + c, b + d]
}

impl Tally {
    /// `process` is the job's first.
    pub fn begin(&self, process: &Process) {
        self.spent_before.set(times_of(process));
    }

    pub fn count_call(&self, number: u64) {
        *self.calls.borrow_mut().entry(number.min(UNKNOWN)).or_default() += 1;
    }

    pub fn count_fault(&self) {
        self.page_faults.update(|count| count + 1);
    }

    pub fn count_time_of(&self, ended: &Process) {
        self.spent.update(|spent| sum(spent, times_of(ended)));
    }
}

/// The counts so far, with the time of the processes that still run.
pub fn counts(tracer: &Rc<Tracer>) -> Option<Counts> {
    let tally = tracer.tally.as_ref()?;
    let mut living = process::all();
    living.retain(|it| it.tracer.borrow().as_ref().is_some_and(|it| Rc::ptr_eq(it, tracer)));
    let spent = living.iter().map(|it| times_of(it)).fold(tally.spent.get(), sum);
    let [program_time, kernel_time] =
        [0, 1].map(|place| spent[place].saturating_sub(tally.spent_before.get()[place]));
    let mut calls = BTreeMap::<_, u64>::new();
    for (&number, count) in &*tally.calls.borrow() {
        *calls.entry(syscall::name_of(number).unwrap_or("unknown")).or_default() += count;
    }
    let calls = calls.into_iter().map(|(name, count)| (name.into(), count)).collect();
    Some(Counts { calls, page_faults: tally.page_faults.get(), program_time, kernel_time })
}
