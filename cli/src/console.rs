//! Printing that survives a closed stream, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use thawbox::{Error, Result, printable};
use thawbox_jobs::Stats;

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

/// Writes the stats of a run that asked for them, unless they are in its result object.
pub fn show_stats(stats: Option<Stats>, is_in_result: bool) {
    match stats {
        Some(_) if is_in_result => {}
        Some(stats) => say(format_args!("the run took\n{stats}")),
        None => say("there are no stats: the guest did not answer at the end, \
             or was stored with a kernel that cannot count"),
    }
}

/// Reports an error, and returns the exit status for it.
pub fn report_error(error: &Error) -> u8 {
    say(error);
    error.exit_code()
}

/// For `map_err`: `action` failed on a file that the user named, so no remedy of the store's applies.
pub fn cannot(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::InvalidInput(format!("cannot {action} {}: {cause}", path.display()))
}
