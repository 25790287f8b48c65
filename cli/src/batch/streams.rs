//! The batch's own input and output, and what ends it early.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;

use super::schedule::{Schedule, Stop};
use crate::run::{GRACE, stop_signals};

/// Waits as a blocking descriptor does: whoever shares this one may have made it non-blocking.
pub struct Blocking<F>(pub F);

impl<F: AsFd> Blocking<F> {
    fn retry(
        &self,
        ready: PollFlags,
        mut call: impl FnMut(&F) -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match call(&self.0) {
                Err(Errno::AGAIN | Errno::INTR) => wait_for(&self.0, ready),
                result => return Ok(result?),
            }
        }
    }
}

impl<F: AsFd> Read for Blocking<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::IN, |file| rustix::io::read(file, &mut *buffer))
    }
}

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, |file| rustix::io::write(file, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It also returns at an error or a hang-up.
fn wait_for(file: impl AsFd, ready: PollFlags) {
    while rustix::event::poll(&mut [PollFd::new(&file, ready)], None) == Err(Errno::INTR) {}
}

/// Whether standard output goes to this very file.
pub fn is_standard_output(file: &File) -> bool {
    fstat(file).ok().zip(fstat(io::stdout()).ok()).is_some_and(|(it, output)| {
        FileType::from_raw_mode(it.st_mode).is_file()
            && (it.st_dev, it.st_ino) == (output.st_dev, output.st_ino)
    })
}

/// Stops the schedule at a signal, or when nobody reads standard output any more.
pub fn watch(schedule: &Arc<Schedule>) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(stop_signals())?;
    let (for_signals, for_output) = (schedule.clone(), schedule.clone());
    thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            for_signals.stop(Stop::Signal(signal as u8));
            // The last results may be waiting for a reader that is stuck.
            thread::sleep(GRACE);
            std::process::exit(128 + signal);
        }
    })?;
    thread::Builder::new().spawn(move || {
        wait_for(io::stdout(), PollFlags::empty());
        for_output.stop(Stop::OutputClosed);
    })?;
    Ok(())
}
