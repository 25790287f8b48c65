//! `thawbox batch`.
//!
//! One thread reads lines, up to `-j` threads run them, and the main one writes results. No thread
//! is joined: when the last result is written, or the batch is stopped, the process ends, and its
//! sandboxes with it.

mod arguments;
mod executor;
mod job;
mod lines;
mod remote;
mod resume;
mod schedule;
mod streams;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::num::NonZero;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use thawbox::{Error, Result};
use thawbox_jobs::Job;

pub use self::arguments::Arguments;
use self::executor::Executor;
use self::lines::Lines;
use self::resume::{Answered, Verdict};
use self::schedule::{Output, Schedule, Stop, Task};
use self::streams::is_standard_output;
use crate::console::{cannot, say};
use crate::stdio::blocking::Blocking;
use crate::values::show_size;
use crate::{FAILURE, descriptors};

const MAX_LINE: usize = 64 << 20;

pub fn batch(arguments: Arguments) -> Result<u8> {
    let path = arguments.file.clone();
    let input = open(&path).map_err(unreadable(&path))?;
    let resume = arguments.resume.as_deref();
    let answered = resume.map(|path| Answered::read(path).map_err(unreadable(path))).transpose()?;
    let cores = || thread::available_parallelism().map_or(1, NonZero::get);
    let jobs = arguments.jobs.map_or_else(cores, usize::from);
    let has_tools = arguments.sandbox.policy.policy.is_some();
    let jobs = descriptors::make_room(jobs, has_tools, !arguments.sandbox.volumes.is_empty());
    let schedule = Schedule::new(jobs, !arguments.unordered);
    let tools = arguments.sandbox.policy.load()?;
    let executor = Arc::new(Executor::new(arguments, jobs, tools.as_ref())?);

    let (reader, old_errors) = (schedule.clone(), Arc::new(AtomicUsize::new(0)));
    let skipped = old_errors.clone();
    let read = move || {
        let end = submit_all(input, &answered.unwrap_or_default(), &executor, &reader, &skipped);
        reader.end_input(end.map_err(unreadable(&path)));
    };
    (streams::watch(&schedule).and_then(|()| thread::Builder::new().spawn(read)))
        .map_err(Error::system("start the batch's threads"))?;
    let status = write_results(&schedule, &old_errors);
    crate::policy::settle(tools.as_ref());
    status
}

fn open(path: &Path) -> io::Result<File> {
    let file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(path)?,
    };
    if is_standard_output(&file) {
        return Err(io::Error::other("it is the output too; write the results to another file"));
    }
    Ok(file)
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    cannot("read", if path == "-" { Path::new("standard input") } else { path })
}

fn submit_all(
    input: File,
    answered: &Answered,
    executor: &Arc<Executor>,
    schedule: &Arc<Schedule>,
    old_errors: &AtomicUsize,
) -> io::Result<()> {
    let mut lines = Lines::new(Blocking(input), MAX_LINE);
    while let Some(line) = lines.read()? {
        let (number, size) = (line.number, line.bytes.as_ref().map_or(0, Vec::len));
        let (id, job) = match line.bytes {
            Some(bytes) => job::parse(&bytes),
            None => {
                let most = show_size(MAX_LINE as u64);
                (None, Err(format!("it is longer than {most}; use --copy-in for large files")))
            }
        };
        match answered.verdict(&id, job.is_err().then_some(number)) {
            Some(Verdict::Done) => {}
            Some(Verdict::Error) => _ = old_errors.fetch_add(1, Ordering::Relaxed),
            Some(Verdict::Failure) | None => {
                let size = size + job.as_ref().map_or(0, Job::overhead);
                let executor = executor.clone();
                schedule.submit(Task {
                    size,
                    work: Box::new(move || executor.answer(number, id, job)),
                });
            }
        }
    }
    Ok(())
}

/// Returns the exit status.
fn write_results(schedule: &Arc<Schedule>, old_errors: &AtomicUsize) -> Result<u8> {
    let mut stdout = Blocking(io::stdout());
    let mut output = Output::with_capacity(64 << 10, &mut stdout);
    let (mut results, mut errors) = (0, 0);
    let end = schedule.write_all(|answers| {
        results += answers.len();
        errors += answers.iter().filter(|answer| answer.is_error).count();
        let written = answers.into_iter().try_for_each(|answer| (answer.write)(&mut output));
        written.and_then(|()| output.flush()).map_err(|cause| match cause.kind() {
            ErrorKind::BrokenPipe => Stop::OutputClosed,
            _ => Stop::Failure(Error::InvalidInput(format!("cannot write the results: {cause}"))),
        })
    });
    let old_errors = old_errors.load(Ordering::Relaxed);
    if old_errors > 0 {
        say(format_args!("{old_errors} lines were not run again, as their errors are their own"));
    }
    match end {
        Ok(()) if errors == 0 => Ok(if old_errors == 0 { 0 } else { FAILURE }),
        Ok(()) => {
            say(format_args!("{errors} of {results} lines ended in an error; see their results"));
            Ok(FAILURE)
        }
        Err(Stop::Signal(signal)) => {
            say(format_args!("interrupted after {results} results; go on with --resume"));
            Ok(128 + signal)
        }
        Err(Stop::OutputClosed) => Ok(128 + libc::SIGPIPE as u8),
        Err(Stop::Failure(error)) => Err(error),
    }
}
