//! The host's side of `--tty`.

use std::io::{self, IsTerminal};

use rustix::termios::{self, OptionalActions, Termios};
use thawbox::{Error, Result, TerminalSize};

/// The size of the user's terminal, or the customary one if there is none.
pub fn size() -> TerminalSize {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin()));
    match size {
        Ok(size) if size.ws_row > 0 && size.ws_col > 0 => {
            TerminalSize { rows: size.ws_row, columns: size.ws_col }
        }
        _ => TerminalSize { rows: 24, columns: 80 },
    }
}

/// Whether standard input is a terminal that another job has. Using it would stop this process.
pub fn is_background_job() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// While it lives, every key reaches the guest's terminal as typed, Ctrl-C and Ctrl-Z included.
pub struct RawMode(Termios);

impl RawMode {
    /// Does nothing unless it is wanted, and standard input is this job's terminal.
    pub fn enter(is_wanted: bool) -> Result<Option<Self>> {
        if !is_wanted || !io::stdin().is_terminal() || is_background_job() {
            return Ok(None);
        }
        let entered = termios::tcgetattr(io::stdin()).and_then(|saved| {
            let mut raw = saved.clone();
            raw.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).map(|()| Some(Self(saved)))
        });
        entered.map_err(Error::system("set up the terminal"))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
