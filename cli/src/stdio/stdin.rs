//! Passes standard input to the command, as bytes.

use std::io::{self, Read, Write};
use std::thread;

use rustix::fs::{FileType, Stat, fstat, makedev};
use rustix::io::Errno;
use thawbox::Input;

use super::blocking::Blocking;
use super::terminal;
use crate::console::say;

/// The reading thread is never joined: the run ends with its command, not with its input.
pub fn forward() -> io::Result<Input<'static>> {
    if is_null() || terminal::is_background_job() {
        return Ok(Input::default());
    }
    let (input, writer) = Input::pipe();
    forward_to(writer).and(Ok(input))
}

/// It drops `writer` at the end of the input.
pub fn forward_to(writer: impl Write + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(|| copy(writer)).map(drop)
}

/// Whether standard input is `/dev/null`.
pub fn is_null() -> bool {
    let is_null = |it: Stat| {
        FileType::from_raw_mode(it.st_mode).is_char_device() && it.st_rdev == makedev(1, 3)
    };
    fstat(io::stdin()).is_ok_and(is_null)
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
