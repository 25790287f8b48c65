//! The peer `fork`: a fork server for each core, as a pool has a VM for each.

use std::sync::{Arc, Condvar, Mutex};

use super::{ForkServer, Held, Setup, Subject, Timing};
use crate::Failure;
use crate::error::Attempt;
use crate::job::Job;

pub struct Forks {
    code: String,
    idle: Mutex<Vec<ForkServer>>,
    returned: Condvar,
    /// The one whose forks are held, if any will be.
    holder: Option<Arc<Mutex<ForkServer>>>,
}

impl Forks {
    pub fn start(setup: Setup) -> Attempt<Self> {
        let code = setup.job.python().ok_or(Failure::new("it runs only Python code"))?.into();
        let start = || ForkServer::for_job(setup);
        let cores = std::thread::available_parallelism()?.get();
        let idle = Mutex::new((0..cores).map(|_| start()).collect::<Attempt<_>>()?);
        let holder = setup.held.map(|_| start()).transpose()?.map(|it| Arc::new(Mutex::new(it)));
        Ok(Self { code, idle, returned: Condvar::new(), holder })
    }

    fn run_code(&self, code: &str) -> Attempt<Timing> {
        let idle = self.idle.lock().and_then(|it| self.returned.wait_while(it, |it| it.is_empty()));
        let mut server = idle.expect("a run does not panic").pop().expect("it was waited for");
        let timing = server.run(code);
        self.idle.lock().expect("a run does not panic").push(server);
        self.returned.notify_one();
        timing
    }
}

impl Subject for Forks {
    fn run(&self) -> Attempt<Timing> {
        self.run_code(&self.code)
    }

    fn run_instead(&self, job: &Job) -> Attempt<Timing> {
        self.run_code(job.source())
    }

    fn hold(&self) -> Attempt<(Timing, Held)> {
        let holder = self.holder.clone().expect("the setup says that some will be held");
        let timing = holder.lock().expect("a run does not panic").hold(&self.code)?;
        Ok((timing, Box::new(HeldFork(holder))))
    }
}

struct HeldFork(Arc<Mutex<ForkServer>>);

impl Drop for HeldFork {
    fn drop(&mut self) {
        // If it stays, it is killed with its server.
        let _ = self.0.lock().map(|mut server| server.release());
    }
}
