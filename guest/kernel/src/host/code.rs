//! Getting a job's code into a runtime: the standby, a copy of that, or a new one.

use abi::message::{Failure, Notice, Spawn, Unfit};

use super::launch::{Launched, connect, launch, open_console};
use super::notify;
use super::runtime::Runtime;
use super::standby::{self, Copying};
use crate::prelude::*;
use crate::process::Process;
use crate::vfs::Caller;

pub struct Code {
    /// The number of the request.
    pub id: u32,
    pub caller: Caller,
    pub request: Spawn,
    pub orders: Vec<u8>,
}

impl Code {
    /// Makes the job of `runtime`, or of this `fork` or other copy of it.
    pub fn run_in(self, runtime: &Runtime, fork: Option<Rc<Process>>) -> Result<Launched, Failure> {
        let launched = match (fork, open_console(&self.request)?) {
            (None, None) => runtime.launched.clone(),
            (Some(fork), None) => {
                let launched = connect(fork, None, &self.request);
                keep_stream_flags(&runtime.launched.process, &launched.process);
                launched
            }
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

    pub async fn run_in_copy_of(
        mut self,
        runtime: &Runtime,
        copying: Copying,
    ) -> Result<Launched, Failure> {
        match copying {
            Copying::Fork => match runtime.fork().await {
                None => self.run_cold(Some(Unfit::Ended)),
                fork => self.run_in(runtime, fork),
            },
            Copying::Replica => match runtime.replicate().await {
                Some(copy) => {
                    self.orders.splice(..0, format!("/{}\0", copy.pid).bytes());
                    self.run_in(runtime, Some(copy))
                }
                None => match standby::claim_whole(&self.request) {
                    Ok(runtime) => self.run_in(&runtime, None),
                    Err(reason) => self.run_cold(Some(reason)),
                },
            },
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

/// A runtime that has made its standard streams non-blocking counts on that in its copies too.
fn keep_stream_flags(original: &Process, copy: &Process) {
    for fd in 0..3 {
        if let (Ok(old), Ok(new)) = (original.descriptors().get(fd), copy.descriptors().get(fd)) {
            new.flags.update(|flags| flags | old.flags.get() & O_NONBLOCK);
        }
    }
}
