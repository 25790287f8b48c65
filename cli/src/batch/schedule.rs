//! Hands tasks from one reader to so many threads, and their answers to one writer.
//!
//! What waits on either side is bounded in bytes. Tasks start in order, so the answer that the
//! writer needs next is never held back by that bound.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use thawbox::Error;

use crate::FAILURE;

/// The reader waits while the lines that are queued or running hold this much.
const MAX_INPUT_BYTES: usize = 64 << 20;
/// It also waits once this many are queued, and then until half have started.
const MAX_QUEUED: usize = 256;
/// No task starts while the answers that are not yet written hold this much.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Task {
    /// The bytes that it holds until it has run.
    pub size: usize,
    pub work: Box<dyn FnOnce() -> Answer + Send>,
}

pub struct Answer {
    /// The bytes that it holds until it is written.
    pub size: usize,
    pub is_error: bool,
    pub write: Writing,
}

type Writing = Box<dyn FnOnce(&mut Output) -> io::Result<()> + Send>;
pub type Output<'a> = BufWriter<&'a mut dyn Write>;

/// Why a batch ends before its input does.
pub enum Stop {
    Signal(u8),
    OutputClosed,
    Failure(Error),
}

pub struct Schedule {
    max_threads: usize,
    is_ordered: bool,
    state: Mutex<State>,
    for_reader: Condvar,
    for_writer: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Task>,
    input_bytes: usize,
    /// How the input ended, once it has.
    input_end: Option<Result<(), Error>>,
    /// How many tasks have started, and how many answers the writer has taken.
    started: u64,
    taken: u64,
    /// By the order in which their tasks started.
    answers: BTreeMap<u64, Answer>,
    answer_bytes: usize,
    threads: usize,
    /// The last to finish is the first to be woken, so that a trickle of tasks stays on one thread.
    /// A VM that moves to another thread costs milliseconds.
    idle: Vec<Thread>,
    stop: Option<Stop>,
}

impl State {
    fn can_start(&self) -> bool {
        !self.queue.is_empty() && self.answer_bytes < MAX_ANSWER_BYTES && self.stop.is_none()
    }

    fn wants_input(&self) -> bool {
        self.queue.len() <= MAX_QUEUED / 2 && self.input_bytes < MAX_INPUT_BYTES
    }

    fn has_answered_all(&self) -> bool {
        self.queue.is_empty() && self.taken == self.started
    }
}

impl Schedule {
    pub fn new(max_threads: usize, is_ordered: bool) -> Arc<Self> {
        let (for_reader, for_writer) = Default::default();
        Arc::new(Self { max_threads, is_ordered, state: Mutex::default(), for_reader, for_writer })
    }

    /// Returns when there is room for another.
    pub fn submit(self: &Arc<Self>, task: Task) {
        let mut state = self.state();
        state.input_bytes += task.size;
        state.queue.push_back(task);
        self.wake_worker(&mut state);
        if state.queue.len() >= MAX_QUEUED || state.input_bytes >= MAX_INPUT_BYTES {
            drop(self.for_reader.wait_while(state, |state| !state.wants_input()));
        }
    }

    /// What was submitted still runs, even after a failure.
    pub fn end_input(&self, end: Result<(), Error>) {
        self.state().input_end = Some(end);
        self.for_writer.notify_one();
    }

    /// Starts no more tasks, and gives up on those that are running.
    pub fn stop(&self, why: Stop) {
        self.state().stop.get_or_insert(why);
        self.for_writer.notify_one();
    }

    /// Passes answers to `write` as soon as they are due, until there are no more. After a stop,
    /// those that had finished are due, whatever was before them.
    pub fn write_all(
        self: &Arc<Self>,
        mut write: impl FnMut(Vec<Answer>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut state = self.state();
        loop {
            let due = self.take_due(&mut state);
            if !due.is_empty() {
                drop(state);
                let size: usize = due.iter().map(|answer| answer.size).sum();
                write(due)?;
                state = self.state();
                state.answer_bytes -= size;
                self.wake_worker(&mut state);
                continue;
            }
            if state.has_answered_all()
                && let Some(end) = state.input_end.take()
            {
                return end.map_err(Stop::Failure);
            }
            match state.stop.take() {
                // Whoever closed it had read every answer.
                Some(Stop::OutputClosed) if state.has_answered_all() => return Ok(()),
                Some(why) => return Err(why),
                None => state = self.for_writer.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    fn take_due(&self, state: &mut State) -> Vec<Answer> {
        let mut due = Vec::new();
        while let Some(first) = state.answers.first_entry()
            && (*first.key() == state.taken || !self.is_ordered || state.stop.is_some())
        {
            due.push(first.remove());
            state.taken += 1;
        }
        due
    }

    /// Gets one more thread going, if there is work for it. That thread rouses the next.
    fn wake_worker(self: &Arc<Self>, state: &mut State) {
        if !state.can_start() {
            return;
        }
        if let Some(thread) = state.idle.pop() {
            thread.unpark();
        } else if state.threads < self.max_threads {
            let schedule = self.clone();
            // After a panic, which has been printed, the writer would wait for ever.
            let work = move || {
                let _ = catch_unwind(AssertUnwindSafe(|| schedule.work()));
                std::process::exit(FAILURE.into());
            };
            match thread::Builder::new().spawn(work) {
                Ok(_) => state.threads += 1,
                Err(_) if state.threads > 0 => {}
                Err(cause) => {
                    let action = "start a thread";
                    state.stop = Some(Stop::Failure(Error::System { action, cause }));
                    self.for_writer.notify_one();
                }
            }
        }
    }

    fn work(self: &Arc<Self>) -> ! {
        let (this, mut state) = (thread::current(), self.state());
        loop {
            let Some(Task { size, work }) =
                state.can_start().then(|| state.queue.pop_front()).flatten()
            else {
                state.idle.push(this.clone());
                drop(state);
                thread::park();
                state = self.state();
                state.idle.retain(|thread| thread.id() != this.id());
                continue;
            };
            let place = state.started;
            state.started += 1;
            self.wake_worker(&mut state);
            self.wake_reader(&state);
            drop(state);

            let answer = work();

            state = self.state();
            state.input_bytes -= size;
            self.wake_reader(&state);
            // The signal may have reached a worker process too, and spoilt the answer.
            if state.stop.is_none() {
                state.answer_bytes += answer.size;
                state.answers.insert(place, answer);
                self.for_writer.notify_one();
            }
        }
    }

    fn wake_reader(&self, state: &State) {
        if state.wants_input() {
            self.for_reader.notify_one();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use super::*;

    /// Runs `count` tasks of `size` bytes on four threads, and returns their answers.
    fn run(
        count: usize,
        size: usize,
        work: impl Fn(usize) -> String + Clone + Send + 'static,
    ) -> Vec<String> {
        let schedule = Schedule::new(4, true);
        let reader = schedule.clone();
        thread::spawn(move || {
            for index in 0..count {
                let work = work.clone();
                let work = Box::new(move || {
                    let line = work(index);
                    let size = line.len();
                    let write = Box::new(move |output: &mut Output| writeln!(output, "{line:.8}"));
                    Answer { size, is_error: false, write }
                });
                reader.submit(Task { size, work });
            }
            reader.end_input(Ok(()));
        });
        let mut starts = Vec::new();
        let written = schedule.write_all(|answers| {
            let mut output = Output::new(&mut starts);
            answers.into_iter().for_each(|answer| (answer.write)(&mut output).unwrap());
            Ok(())
        });
        assert!(written.is_ok());
        String::from_utf8(starts).unwrap().lines().map(String::from).collect()
    }

    #[test]
    fn answers_keep_their_order() {
        let work = |index: usize| {
            thread::sleep(Duration::from_micros((index * 7919 % 200) as u64));
            index.to_string()
        };
        assert_eq!(run(2000, 1, work), Vec::from_iter((0..2000).map(|it| it.to_string())));
    }

    #[test]
    fn answers_do_not_pile_up_behind_a_slow_task() {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let answers = run(40, 1, |index| {
            STARTED.fetch_add(1, Ordering::Relaxed);
            if index > 0 {
                return "x".repeat(MAX_ANSWER_BYTES / 8);
            }
            thread::sleep(Duration::from_millis(300));
            STARTED.load(Ordering::Relaxed).to_string()
        });
        assert_eq!(answers.len(), 40);
        assert!(answers[0].parse::<usize>().unwrap() <= 8 + 4, "{}", answers[0]);
    }

    #[test]
    fn large_tasks_are_not_read_ahead() {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let answers = run(20, MAX_INPUT_BYTES, |_| {
            let others = RUNNING.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(1));
            RUNNING.fetch_sub(1, Ordering::Relaxed);
            others.to_string()
        });
        assert_eq!(answers, ["0"; 20]);
    }
}
