//! Getting a job's code into a runtime: the standby, a fork of that, or a new one.

use abi::message::{Failure, Notice, Spawn, Unfit};

use super::launch::{Launched, connect, launch, open_console};
use super::notify;
use super::runtime::Runtime;
use crate::fs::Caller;
use crate::prelude::*;
use crate::process::Process;

pub struct Code {
    /// The number of the request.
    pub id: u32,
    pub caller: Caller,
    pub request: Spawn,
    pub orders: Vec<u8>,
}

impl Code {
    /// Makes the job of `runtime`, or of this `fork` of it.
    pub fn run_in(self, runtime: &Runtime, fork: Option<Rc<Process>>) -> Result<Launched, Failure> {
        let launched = match (fork, open_console(&self.request)?) {
            (None, None) => runtime.launched.clone(),
            (fork, console) => {
                let process = fork.unwrap_or_else(|| runtime.launched.process.clone());
                connect(process, console, &self.request)
            }
        };
        launched.process.caller.borrow_mut().start = self.caller.start;
        runtime.give_orders(&launched.process, &self.orders);
        notify(self.id, &Notice::Warm);
        Ok(launched)
    }

    pub async fn run_in_fork_of(self, runtime: &Runtime) -> Result<Launched, Failure> {
        match runtime.fork().await {
            None => self.run_cold(Some(Unfit::Ended)),
            fork => self.run_in(runtime, fork),
        }
    }

    /// Without a reason, it is the host that has ruled the standby out.
    pub fn run_cold(mut self, reason: Option<Unfit>) -> Result<Launched, Failure> {
        let runtime = Runtime::new(launch(self.caller, &mut self.request)?);
        runtime.give_orders(&runtime.launched.process, &self.orders);
        reason.into_iter().for_each(|reason| notify(self.id, &Notice::Cold(reason)));
        Ok(runtime.launched)
    }
}
