//! The options of `thawbox bench`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use thawbox::Template;
use thawbox_measure::{Cache, FirecrackerSnapshot, Part, Peer, Plan, Result, Way, Work};

use super::files::{Outputs, read_peers};
use crate::policy::PolicyOption;
use crate::values::{self, Ends};

const AFTER_HELP: &str = "\
Examples:
  thawbox bench --report out                  about two minutes; then open out/report.html
  thawbox bench --parts starts --modes pool,auto --cache warm --samples 3000 --peers fork
  thawbox bench -T data --code 'import pandas' --peers all
  thawbox bench --parts workloads              real jobs beside the host, bubblewrap, runc and gVisor
  thawbox bench --parts workloads --copy-in .:. --peers process -- make test
  thawbox bench compare before.json after.json

Peers get your own work, copies or template only if you name them:
`process` and `fork` are the bare host.";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Option<Action>,
    /// The template to start from
    #[arg(short = 'T', long, value_name = "NAME", default_value = Template::DEFAULT)]
    pub template: String,
    /// Your own code for its runtime [default: print(1+1)]
    #[arg(short, long, allow_hyphen_values = true, conflicts_with = "command")]
    code: Option<String>,
    /// Your own command instead
    #[arg(last = true)]
    command: Vec<String>,
    /// What every run's output must hold [default: all of the first run's]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    expect: Option<String>,
    /// The sandbox's RAM, files written included [default: the template's]
    #[arg(short, long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// Set a variable for every run
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable().try_map(as_text))]
    env: Vec<(String, String)>,
    /// Give every run a fresh copy of a file or folder
    #[arg(long, value_name = "HOST:GUEST", value_parser = values::inward())]
    copy_in: Vec<Ends>,
    /// Leave what matches out of the copies
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    #[command(flatten)]
    policy: PolicyOption,
    /// Of starts, varied, idle, burst, arrivals, throughput, memory, working-set, live, checkpoint,
    /// fork, rollback, isolation and workloads [default: all but workloads]
    #[arg(long, value_name = "PART,...", value_delimiter = ',')]
    parts: Option<Vec<Part>>,
    /// Run only these of the part workloads, such as git,gcc,node
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["code", "command"])]
    workloads: Option<Vec<String>>,
    /// Of pool, auto, boot, eager, mmap, uffd, prefetch and cli (the whole command)
    #[arg(long, value_name = "MODE,...", value_delimiter = ',')]
    modes: Option<Vec<Way>>,
    /// Of process, fork, bubblewrap, runc, gvisor, gvisor-restore and firecracker; or all, or none
    #[arg(long, value_name = "PEER,...", value_delimiter = ',')]
    peers: Option<Vec<String>>,
    /// A TOML file with further peers, or with replacements
    #[arg(long, value_name = "FILE")]
    peer_file: Option<PathBuf>,
    /// Of warm and cold [default: both]
    #[arg(long, value_name = "STATE,...", value_delimiter = ',')]
    cache: Option<Vec<Cache>>,
    /// The time that the parts share [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    duration: Option<Duration>,
    /// The samples for each row; `starts` and `workloads` then take as long as they need
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// The limit for one run [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// The pause before each run of the part idle [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pause: Option<Duration>,
    /// The runs in a burst [default: 100]
    #[arg(long, value_name = "N")]
    burst: Option<usize>,
    /// The arrivals a second [default: 50]
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
    /// The limits on memory to sweep over [default: 128M,1G,8G,64G]
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::size)]
    memory_sizes: Option<Vec<u64>>,
    /// The working sets to sweep over [default: 1M,8M,32M]
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::size)]
    working_sets: Option<Vec<u64>>,
    /// The numbers of live sandboxes to sweep over [default: 16,64,256]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    live: Option<Vec<u64>>,
    /// The amounts of changed memory to sweep over [default: 1M,8M,64M]
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::size)]
    changes: Option<Vec<u64>>,
    /// Also restore this snapshot in $FIRECRACKER, with and without the page server
    #[arg(long, value_name = "FILE", requires_all = ["firecracker_memory", "firecracker_expect"])]
    firecracker_snapshot: Option<PathBuf>,
    /// Its memory file
    #[arg(long, value_name = "FILE", requires = "firecracker_snapshot")]
    firecracker_memory: Option<PathBuf>,
    /// What its guest prints on the serial console when it is done
    #[arg(long, value_name = "TEXT", requires = "firecracker_snapshot")]
    firecracker_expect: Option<String>,
    #[command(flatten)]
    pub outputs: Outputs,
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Tell a regression from noise; the exit status is 1 if there is one, or no way to tell
    Compare {
        /// The earlier result: a file from --json, or a folder from --report
        before: PathBuf,
        /// The later result
        after: PathBuf,
        /// The least change that counts
        #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = share)]
        threshold: f64,
    },
    /// Print a stored result again, or write it in other forms
    Show {
        /// A file from --json, or a folder from --report
        result: PathBuf,
        #[command(flatten)]
        outputs: Outputs,
    },
    /// Show a peer a template's files, for the benchmark that started this process
    #[command(hide = true)]
    Stage {
        orders: String,
        #[arg(last = true)]
        argv: Vec<OsString>,
    },
}

impl Arguments {
    pub fn plan(&self) -> Result<Plan> {
        let program =
            std::env::current_exe().map_err(thawbox::Error::system("find the thawbox command"))?;
        let mut plan = Plan::new(crate::workers::store()?, program);
        let command = (!self.command.is_empty()).then(|| Work::Command(self.command.clone()));
        plan.template.clone_from(&self.template);
        plan.work = self.code.clone().map(Work::Code).or(command);
        plan.expect.clone_from(&self.expect);
        plan.inputs.memory = self.memory;
        plan.inputs.env.clone_from(&self.env);
        plan.inputs.copy_in =
            self.copy_in.iter().map(|it| (it.host.clone(), it.guest.clone())).collect();
        plan.inputs.exclude.clone_from(&self.exclude);
        plan.inputs.policy = self.policy.policy.clone().zip(self.policy.load()?);
        plan.workloads.clone_from(&self.workloads);
        plan.parts.clone_from(&self.parts);
        plan.ways.clone_from(&self.modes);
        plan.peers.clone_from(&self.peers);
        plan.samples = self.samples;
        replace(&mut plan.caches, &self.cache);
        replace(&mut plan.duration, &self.duration);
        replace(&mut plan.timeout, &self.timeout);
        replace(&mut plan.pause, &self.pause);
        replace(&mut plan.burst, &self.burst);
        replace(&mut plan.rate, &self.rate);
        replace(&mut plan.memory_sizes, &self.memory_sizes);
        replace(&mut plan.working_sets, &self.working_sets);
        replace(&mut plan.live, &self.live);
        replace(&mut plan.changes, &self.changes);
        if let (Some(state), Some(memory), Some(expect)) =
            (&self.firecracker_snapshot, &self.firecracker_memory, &self.firecracker_expect)
        {
            let (state, memory, expect) = (state.clone(), memory.clone(), expect.clone());
            plan.firecracker_snapshot = Some(FirecrackerSnapshot { state, memory, expect });
        }
        if let Some(path) = &self.peer_file {
            let added = read_peers(path)?;
            let is_replaced = |peer: &Peer| added.iter().any(|it| it.name() == peer.name());
            plan.known_peers.retain(|peer| !is_replaced(peer));
            plan.known_peers.extend(added);
        }
        Ok(plan)
    }
}

fn replace<T: Clone>(default: &mut T, given: &Option<T>) {
    if let Some(given) = given {
        default.clone_from(given);
    }
}

fn as_text((name, value): (OsString, OsString)) -> Result<(String, String), &'static str> {
    name.into_string().ok().zip(value.into_string().ok()).ok_or("a peer takes only UTF-8")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let limit = values::limit(text).ok().and_then(|limit| limit.0);
    limit.ok_or("write a duration above zero, such as 30s or 5m")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|it| (0.0..=1e4).contains(it));
    percent.map(|percent: f64| percent / 100.0).ok_or("write a percentage, such as 5")
}
