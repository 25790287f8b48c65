//! The batch's own input and output, and what ends it early.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread;

use rustix::event::PollFlags;
use rustix::fs::{FileType, fstat};

use super::schedule::{Schedule, Stop};
use crate::signals::{GRACE, stop_signals};
use crate::stdio::blocking::wait_for;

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
