//! Printing that survives a closed stream, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use thawbox::{Error, Result, printable};

/// Writes a result to standard output. A reader that has gone wanted no more.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::Output(cause)),
        _ => Ok(()),
    }
}

/// Writes a line of Thawbox's own to standard error.
pub fn say(message: impl Display) {
    let message = Vec::from_iter(message.to_string().lines().map(printable)).join("\n");
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("thawbox: {message}\n").as_bytes());
}

/// Reports an error, and returns the exit status for it.
pub fn complain(error: &Error) -> u8 {
    say(error);
    error.exit_code()
}
