//! What signals do to a run.
//!
//! The first that asks Thawbox to stop is passed on, so that the command can clean up. A second
//! one, or the end of a short grace, kills it. During a copy there is nobody to ask, so the first
//! one ends the copy.

#![allow(unsafe_code, reason = "reading a signal's disposition has no safe wrapper")]

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH, c_int};
use thawbox::Handle;

use super::terminal;

/// How long a request to stop waits for a clean end.
pub const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Signals {
    handle: Handle,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    first: Option<u8>,
    is_forwarding: bool,
}

impl Signals {
    /// Takes over the signals for the rest of this process's life.
    pub fn watch(handle: Handle, has_terminal: bool) -> io::Result<Self> {
        let mut wanted = stop_signals();
        wanted.extend(has_terminal.then_some(SIGWINCH));
        let mut incoming = signal_hook::iterator::Signals::new(wanted)?;
        let signals = Self { handle, state: Arc::default() };
        let watcher = signals.clone();
        thread::Builder::new()
            .spawn(move || incoming.forever().for_each(|signal| watcher.on(signal)))?;
        Ok(signals)
    }

    pub fn forward_during<T>(&self, command: impl FnOnce() -> T) -> T {
        self.state().is_forwarding = true;
        let result = command();
        self.state().is_forwarding = false;
        result
    }

    pub fn first(&self) -> Option<u8> {
        self.state().first
    }

    fn on(&self, signal: c_int) {
        if signal == SIGWINCH {
            return self.handle.resize(terminal::size());
        }
        let mut state = self.state();
        if state.first.is_none() && state.is_forwarding && self.start_grace().is_ok() {
            self.handle.signal(signal as u8);
        } else {
            self.handle.cancel();
        }
        state.first.get_or_insert(signal as u8);
    }

    fn start_grace(&self) -> io::Result<()> {
        let signals = self.clone();
        let timer = move || {
            thread::sleep(GRACE);
            if signals.state().is_forwarding {
                signals.handle.cancel();
            }
        };
        thread::Builder::new().spawn(timer).map(drop)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The signals that ask Thawbox to stop.
pub fn stop_signals() -> Vec<c_int> {
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up).collect()
}

/// As `nohup` leaves it.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
