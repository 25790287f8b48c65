//! What a process has chosen to do about a signal.

use super::SignalSet;
use crate::prelude::*;

const DEFAULT: usize = 0;
const IGNORE: usize = 1;

/// `struct sigaction`, as the kernel has it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    flags: u64,
    pub restorer: usize,
    pub(super) mask: SignalSet,
}

/// What a signal does when it is not blocked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Nothing,
    Terminate,
    Stop,
    RunHandler,
}

impl Action {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    /// Whether the action is `SIG_IGN`.
    pub fn is_ignore(&self) -> bool {
        self.handler == IGNORE
    }

    pub fn is_handler(&self) -> bool {
        !matches!(self.handler, DEFAULT | IGNORE)
    }

    /// What is left of the action in a new program.
    pub(super) fn after_exec(&self) -> Self {
        Self { handler: if self.is_ignore() { IGNORE } else { DEFAULT }, ..Self::default() }
    }

    /// What is left of it after `SA_RESETHAND`.
    pub(super) fn without_handler(&self) -> Self {
        Self { handler: DEFAULT, ..*self }
    }

    pub(super) fn effect(&self, signal: u32) -> Effect {
        match (self.handler, signal) {
            (IGNORE, _) | (DEFAULT, SIGCHLD | SIGCONT | SIGURG | SIGWINCH) => Effect::Nothing,
            (DEFAULT, _) if SignalSet::STOPPING.contains(signal) => Effect::Stop,
            (DEFAULT, _) => Effect::Terminate,
            _ => Effect::RunHandler,
        }
    }
}
