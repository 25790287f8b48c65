//! Counting what a job asks of the kernel.

use abi::message::Counts;

use super::Process;
use crate::prelude::*;

/// Linux numbers no system call this high, so all from here on are counted as one.
const UNKNOWN: u64 = 1024;

frame::global! {
    /// The jobs that are to be counted, and have yet to be spawned.
    static ASKED: RefCell<BTreeSet<u32>> = RefCell::default();
}

pub fn ask_for(job: u32) {
    ASKED.borrow_mut().insert(job);
}

pub fn take_asked(job: u32) -> Option<Counters> {
    // A look that changes nothing writes to no page.
    let is_asked = ASKED.borrow().contains(&job);
    (is_asked && ASKED.borrow_mut().remove(&job)).then(Counters::default)
}

#[derive(Default)]
pub struct Counters {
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

impl Counters {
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

    /// The counts so far, with the time of the job's processes that are still `living`.
    pub fn counts(
        &self,
        living: &[Rc<Process>],
        name_of: fn(u64) -> Option<&'static str>,
    ) -> Counts {
        let spent = living.iter().map(|it| times_of(it)).fold(self.spent.get(), sum);
        let [program_time, kernel_time] =
            [0, 1].map(|place| spent[place].saturating_sub(self.spent_before.get()[place]));
        let mut calls = BTreeMap::<_, u64>::new();
        for (&number, count) in &*self.calls.borrow() {
            *calls.entry(name_of(number).unwrap_or("unknown")).or_default() += count;
        }
        let calls = calls.into_iter().map(|(name, count)| (name.into(), count)).collect();
        Counts { calls, page_faults: self.page_faults.get(), program_time, kernel_time }
    }
}
