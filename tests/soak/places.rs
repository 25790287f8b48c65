//! Where runs take place: three pools, and new VMs in each restore mode.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use thawbox::{Command, Error, Options, Outcome, Pool, PoolOptions, RestoreMode, Sandbox};
use thawbox::{Template, doctor};

use crate::jobs::Job;
use crate::support::THAWBOX;
use crate::{CALLERS, Verdict, usage};

/// What hostile jobs get, and some others too, so that those follow them in the same VMs.
const LITTLE_MEMORY: u64 = 64 << 20;
/// The CPUs of the VMs that have little memory, in each pool.
const CPUS: [u32; 3] = [4, 1, 2];
/// The sorts of VM in a pool: whether each is warm, and whether it has little memory.
const SORTS: [(bool, bool); 4] = [(false, false), (true, false), (false, true), (true, true)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Pool,
    /// A pool whose worker lives through the soak, so that whatever it leaks adds up.
    Worker,
    /// A pool whose workers are killed. No run elsewhere may notice.
    DoomedWorker,
    New(RestoreMode),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool => write!(f, "a pool in this process"),
            Self::Worker => write!(f, "a pool in a worker"),
            Self::DoomedWorker => write!(f, "a pool in workers that are killed"),
            Self::New(mode) => write!(f, "a new VM (`{mode}`)"),
        }
    }
}

pub struct Places {
    /// Those that this host has, each with its share of a thousand runs.
    pub all: Vec<(Place, u32)>,
    /// The modes that it lacks.
    pub skipped: Vec<RestoreMode>,
    template: Template,
    pools: [Pool; 3],
    spared_worker: Pid,
    kills_begun: AtomicU64,
    kills_ended: AtomicU64,
}

impl Places {
    pub fn new(template: Template) -> Self {
        let is_allowed = |mode: &RestoreMode| match mode {
            RestoreMode::Uffd => doctor::userfaultfd().is_ok(),
            RestoreMode::Prefetch => doctor::userfaultfd().and(doctor::io_uring()).is_ok(),
            _ => true,
        };
        let (modes, skipped): (Vec<_>, _) = RestoreMode::ALL.iter().copied().partition(is_allowed);
        let share =
            |mode| if matches!(mode, RestoreMode::Boot | RestoreMode::Uffd) { 2 } else { 4 };
        let mut all = vec![(Place::Pool, 600), (Place::Worker, 280), (Place::DoomedWorker, 100)];
        all.extend(modes.into_iter().map(|mode| (Place::New(mode), share(mode))));

        let here = PoolOptions::default().size(CALLERS * SORTS.len());
        let apart = here.clone().worker(THAWBOX);
        let pools = [here, apart.clone(), apart].map(|it| Pool::new(&template, it).unwrap());
        pools[1].run(&Command::new("true")).unwrap();
        let [spared_worker] = usage::workers()[..] else { panic!("one pool has one worker") };
        let (kills_begun, kills_ended) = Default::default();
        Self { all, skipped, template, pools, spared_worker, kills_begun, kills_ended }
    }

    pub fn run(&self, job: Job, place: Place, random: &mut Rng) -> Verdict {
        let case = job.case(random);
        let has_little_memory = job.is_hostile() || job == Job::Team || random.u8(..10) == 0;
        let options = |cpus| options(case.command.is_code(), has_little_memory.then_some(cpus));
        let in_pool = |number: usize| self.pools[number].start(options(CPUS[number]));
        let kills_before = self.kills_ended.load(SeqCst);
        let sandbox = match place {
            Place::Pool => in_pool(0),
            Place::Worker => in_pool(1),
            Place::DoomedWorker => in_pool(2),
            Place::New(mode) => {
                Sandbox::start_with(&self.template, options(1 << random.u32(..4)).restore(mode))
            }
        };
        let result = sandbox.and_then(|mut it| case.run(&mut it, || self.kill_doomed_workers()));
        let has_met_kill =
            place == Place::DoomedWorker && self.kills_begun.load(SeqCst) > kills_before;
        match result {
            Ok(complaint) => complaint.map_or(Verdict::Right, Verdict::Wrong),
            Err(Error::Worker(_)) if has_met_kill => Verdict::Bereaved,
            Err(error) => Verdict::Wrong(error.to_string()),
        }
    }

    /// Brings the pools to the same state each time, so that samples can be compared.
    ///
    /// The VMs that hostile runs and kills never reach are kept, so that whatever a rewind leaks adds
    /// up. The size of the others depends on what they last ran, so a cancel has them destroyed.
    pub fn settle(&self) {
        for ((pool, cpus), keeps_ample) in self.pools.iter().zip(CPUS).zip([true, true, false]) {
            for (is_warm, has_little_memory) in SORTS {
                let options = options(is_warm, has_little_memory.then_some(cpus));
                let is_kept = keeps_ample && !has_little_memory;
                for mut sandbox in [(); CALLERS].map(|()| pool.start(options).unwrap()) {
                    let (seconds, outcome) = if is_kept {
                        ("0", Outcome::Exited(0))
                    } else {
                        ("600", Outcome::Cancelled)
                    };
                    if !is_kept {
                        sandbox.handle().cancel();
                    }
                    assert_eq!(
                        sandbox.run(Command::new("sleep").arg(seconds)).unwrap().outcome,
                        outcome
                    );
                }
            }
        }
    }

    /// Returns once they have ended.
    fn kill_doomed_workers(&self) {
        self.kills_begun.fetch_add(1, SeqCst);
        for pid in usage::workers().into_iter().filter(|&pid| pid != self.spared_worker) {
            // Its pool may have reaped it meanwhile, and the number may be another process's by now.
            if let Ok(process) = pidfd_open(pid, PidfdFlags::empty())
                && usage::workers().contains(&pid)
                && pidfd_send_signal(&process, Signal::KILL).is_ok()
            {
                poll(&mut [PollFd::new(&process, PollFlags::IN)], None).unwrap();
            }
        }
        self.kills_ended.fetch_add(1, SeqCst);
    }
}

/// The default VM, or one with little memory and so many CPUs.
fn options(is_warm: bool, cpus: Option<u32>) -> Options {
    let options = Options::default().warm(is_warm);
    cpus.map_or(options, |cpus| options.memory(LITTLE_MEMORY).cpus(cpus))
}
