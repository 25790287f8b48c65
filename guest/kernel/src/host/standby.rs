//! The runtime that has started ahead of time, and whether a job can use it.

use abi::message::{Spawn, Unfit};

use super::runtime::Runtime;
use crate::fs::relied;
use crate::prelude::*;
use crate::process::State;

frame::global! {
    static STANDBY: RefCell<Result<Standby, Unfit>> = RefCell::new(Err(Unfit::Absent));
    static IS_KEPT: Cell<bool> = Cell::new(false);
}

pub struct Standby {
    pub runtime: Runtime,
    /// The environment that it started with.
    env: Vec<Vec<u8>>,
    /// The names of the variables that it has read.
    variables: Vec<Vec<u8>>,
    has_sought_terminal: bool,
    can_fork: bool,
}

/// How a job gets the standby.
pub enum Share {
    Whole(Runtime),
    /// It stays the standby, and the job is to be a fork of it.
    Fork(Runtime),
}

impl Standby {
    /// For a runtime that has yet to start.
    pub fn new(runtime: Runtime, env: Vec<Vec<u8>>) -> Self {
        relied::start_noting();
        Self { runtime, env, variables: Vec::new(), has_sought_terminal: false, can_fork: false }
    }

    /// Takes in what the runtime has declared, and keeps it for a job.
    pub fn stand_by(mut self) {
        relied::stop_noting();
        for entry in self.runtime.take_written().split(|&byte| byte == 0) {
            if let Some(path) = entry.strip_prefix(b"=held ") {
                relied::leave_to_runtime(path);
            } else if let Some(pattern) = entry.strip_prefix(b"=absent ") {
                relied::rely_on_absence(pattern);
            } else if entry == b"=terminal" {
                self.has_sought_terminal = true;
            } else if entry == b"=forks" {
                self.can_fork = true;
            } else if !entry.is_empty() {
                self.variables.push(entry.into());
            }
        }
        self.runtime.launched.process.memory().inspect(|memory| memory.is_dear_to_copy.set(true));
        *STANDBY.borrow_mut() = Ok(self);
    }

    /// Whether it would have found the same, had it been started for `request`.
    fn check(&self, request: &Spawn) -> Result<(), Unfit> {
        if self.runtime.launched.process.state.get() != State::Running {
            return Err(Unfit::Ended);
        } else if let Some(mut path) = relied::changed() {
            path.truncate(PATH_MAX as usize);
            return Err(Unfit::File { path });
        } else if request.terminal.is_some() && self.has_sought_terminal {
            return Err(Unfit::Terminal);
        } else if self.variables.is_empty() {
            return Ok(());
        }
        let changes = request.env.iter().filter(|it| !self.env.contains(it));
        let mut names = changes.filter_map(|it| it.split(|&byte| byte == b'=').next());
        let name = names.find(|name| self.variables.iter().any(|it| it == name));
        name.map_or(Ok(()), |name| {
            Err(Unfit::Variable { name: name[..name.len().min(PATH_MAX as usize)].into() })
        })
    }
}

/// Sets whether jobs get forks of the standby, if it can make them.
pub fn keep(is_kept: bool) {
    IS_KEPT.set(is_kept);
}

pub fn claim(request: &Spawn) -> Result<Share, Unfit> {
    let mut slot = STANDBY.borrow_mut();
    let standby = slot.as_ref().map_err(Unfit::clone)?;
    standby.check(request)?;
    let runtime = standby.runtime.clone();
    if IS_KEPT.get() && standby.can_fork {
        return Ok(Share::Fork(runtime));
    }
    // Freeing its lists would write to pages that the job has no other use for.
    if let Ok(Standby { env, variables, .. }) = core::mem::replace(&mut *slot, Err(Unfit::Used)) {
        core::mem::forget((env, variables));
    }
    Ok(Share::Whole(runtime))
}
