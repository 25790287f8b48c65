//! Passes standard input to the command, as bytes.

use std::io::{self, Read, Write};
use std::thread;

use rustix::fs::{FileType, Stat, fstat, makedev};
use rustix::io::Errno;
use thawbox::{Error, Result};

use super::blocking::Blocking;
use super::terminal;
use crate::console::say;

/// Whether there is any to pass on: it is neither `/dev/null` nor another job's terminal.
pub fn is_available() -> bool {
    let is_null = |it: Stat| {
        FileType::from_raw_mode(it.st_mode).is_char_device() && it.st_rdev == makedev(1, 3)
    };
    !fstat(io::stdin()).is_ok_and(is_null) && !terminal::is_background_job()
}

/// It drops `writer` at the end of the input. Its thread is never joined: a run ends with its
/// command, not with its input.
pub fn forward_to(writer: impl Write + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().spawn(|| copy(writer));
    spawned.map(drop).map_err(Error::system("read standard input"))
}

fn copy(mut writer: impl Write) {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match Blocking(io::stdin()).read(&mut buffer) {
            Ok(len) if len > 0 && writer.write_all(&buffer[..len]).is_ok() => {}
            Ok(_) => return,
            // `nohup` leaves a descriptor that cannot be read, and a terminal that hung up fails.
            Err(cause) if matches!(Errno::from_io_error(&cause), Some(Errno::BADF | Errno::IO)) => {
                return;
            }
            Err(cause) => return say(format_args!("cannot read standard input: {cause}")),
        }
    }
}
