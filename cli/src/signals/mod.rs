//! What signals do to a run.
//!
//! The first that asks Thawbox to stop is passed on, so that the command can clean up. A second
//! one, or the end of a short grace, kills it. While files are copied out, the first is only answered,
//! since an impatient second Ctrl-C must not cost the work of a night. At any other time there is
//! nobody to ask, so the first one ends what is under way. Once only the report is left to write, a
//! signal ends the process, since that write may wait for ever.

mod disposition;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH, c_int};
use thawbox::{Error, Handle, Result, TerminalSize};

use self::disposition::is_ignored;
use crate::console::say;
use crate::stdio::terminal;

/// How long a request to stop waits for a clean end.
pub const GRACE: Duration = Duration::from_secs(2);

/// A run, here or on a server. No method blocks.
pub trait Target: Send + Sync + 'static {
    fn signal(&self, signal: u8);
    fn resize(&self, size: TerminalSize);
    fn cancel(&self);
}

impl Target for Handle {
    fn signal(&self, signal: u8) {
        self.signal(signal);
    }

    fn resize(&self, size: TerminalSize) {
        self.resize(size);
    }

    fn cancel(&self) {
        self.cancel();
    }
}

#[derive(Clone)]
pub struct Signals {
    handle: Arc<dyn Target>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    first: Option<u8>,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Between,
    Forwarding,
    Holding,
    Warned,
    GivenUp,
    Reporting,
}

impl Signals {
    /// Takes over the signals for the rest of this process's life.
    pub fn watch(target: impl Target, has_terminal: bool) -> Result<Self> {
        let failed = |cause| Error::System { action: "watch for signals", cause };
        let mut wanted = stop_signals();
        wanted.extend(has_terminal.then_some(SIGWINCH));
        let mut incoming = signal_hook::iterator::Signals::new(wanted).map_err(failed)?;
        let signals = Self { handle: Arc::new(target), state: Arc::default() };
        let watcher = signals.clone();
        thread::Builder::new()
            .spawn(move || incoming.forever().for_each(|signal| watcher.on(signal)))
            .map_err(failed)?;
        Ok(signals)
    }

    pub fn forward_during<T>(&self, command: impl FnOnce() -> T) -> T {
        self.during(Phase::Forwarding, command)
    }

    pub fn hold_during<T>(&self, copies: impl FnOnce() -> T) -> T {
        self.during(Phase::Holding, copies)
    }

    /// Declares that the sandbox has gone. If a signal has come already, the report has only the
    /// grace, since its sender may never send another.
    pub fn begin_report(&self) {
        let mut state = self.state();
        state.phase = Phase::Reporting;
        if let Some(signal) = state.first {
            // Without the thread, the next signal still ends the process.
            let _ = thread::Builder::new().spawn(move || {
                thread::sleep(GRACE);
                exit_for(signal.into())
            });
        }
    }

    /// Whether the user has insisted on ending the copies.
    pub fn gave_up(&self) -> bool {
        self.state().phase == Phase::GivenUp
    }

    fn during<T>(&self, phase: Phase, work: impl FnOnce() -> T) -> T {
        self.state().phase = phase;
        let result = work();
        self.state().phase = Phase::Between;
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
        let is_first = state.first.is_none();
        state.first.get_or_insert(signal as u8);
        match state.phase {
            Phase::Forwarding if is_first && self.start_grace().is_ok() => {
                self.handle.signal(signal as u8);
            }
            Phase::Holding => {
                state.phase = Phase::Warned;
                // Standard error may block, and this thread must be free for the next signal.
                let warn = || say("still copying files out; interrupt again to give them up");
                let _ = thread::Builder::new().spawn(warn);
            }
            Phase::Warned => {
                state.phase = Phase::GivenUp;
                self.handle.cancel();
            }
            Phase::Reporting => exit_for(signal),
            _ => self.handle.cancel(),
        }
    }

    fn start_grace(&self) -> io::Result<()> {
        let signals = self.clone();
        let timer = move || {
            thread::sleep(GRACE);
            // Under the lock, so that it cannot hit a copy that is under way.
            let state = signals.state();
            if state.phase == Phase::Forwarding {
                signals.handle.cancel();
            }
        };
        thread::Builder::new().spawn(timer).map(drop)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Flushes nothing, since a stream may be what is stuck.
fn exit_for(signal: c_int) -> ! {
    signal_hook::low_level::exit(128 + signal)
}

/// The signals that ask Thawbox to stop.
pub fn stop_signals() -> Vec<c_int> {
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up).collect()
}
