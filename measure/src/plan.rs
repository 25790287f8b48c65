//! What to measure.

use std::path::PathBuf;
use std::time::Duration;

use thawbox::{Store, Template};

use crate::{Cache, Error, Inputs, Part, Peer, Result, Way, Work};

/// The choices for one [`run`](crate::run()). Where one is `None`, the default depends on the others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// Where the template is.
    pub store: Store,
    /// The `thawbox` command, for [`Way::Cli`], a pool's workers, and showing peers a template's files.
    pub program: PathBuf,
    /// The template: `default`.
    pub template: String,
    /// The user's own work. Without it, the template's runtime prints a sum.
    pub work: Option<Work>,
    /// What the work's output must hold. Without it, every run must print the same.
    pub expect: Option<String>,
    /// What each run is given besides the template: nothing.
    pub inputs: Inputs,
    /// The names of those that [`Part::Workloads`] runs, if the work is not the user's: all.
    /// With names, that is the only part by default.
    pub workloads: Option<Vec<String>>,
    /// The parts: all but [`Part::Workloads`], or with the user's work, those of them that use it.
    pub parts: Option<Vec<Part>>,
    /// The ways of using Thawbox: all for [`Part::Starts`], and a few for each other part.
    pub ways: Option<Vec<Way>>,
    /// The peers that there are: the built-in ones.
    pub known_peers: Vec<Peer>,
    /// The names of those to run, or `all`, or `none`. A peer may be the bare host, so by default
    /// none runs the user's work, copies or template: all run, on the host's own programs, unless
    /// there is such work or a copy.
    pub peers: Option<Vec<String>>,
    /// The states of the page cache: both.
    pub caches: Vec<Cache>,
    /// The time that the parts share: two minutes.
    pub duration: Duration,
    /// The samples for each row. [`Part::Starts`] and [`Part::Workloads`] then take as long as they need.
    pub samples: Option<usize>,
    /// The limit for one run: a minute.
    pub timeout: Duration,
    /// The pause before each run of [`Part::Idle`]: 3 s.
    pub pause: Duration,
    /// How many runs a burst starts at once: 100.
    pub burst: usize,
    /// The mean arrivals a second: 50.
    pub rate: u32,
    /// The limits on memory to sweep over, in bytes.
    pub memory_sizes: Vec<u64>,
    /// The working sets to sweep over, in bytes.
    pub working_sets: Vec<u64>,
    /// The numbers of live sandboxes to sweep over.
    pub live: Vec<u64>,
    /// The amounts of changed memory to sweep over, in bytes.
    pub changes: Vec<u64>,
    /// The Firecracker binary: `$FIRECRACKER`.
    pub firecracker: Option<PathBuf>,
    /// A snapshot of the user's own for it to restore: none.
    pub firecracker_snapshot: Option<FirecrackerSnapshot>,
}

/// A full snapshot that Firecracker has made.
#[derive(Clone, Debug)]
pub struct FirecrackerSnapshot {
    /// Its `snapshot_path`.
    pub state: PathBuf,
    /// Its `mem_file_path`.
    pub memory: PathBuf,
    /// What the guest prints on its serial console, once restored, when its work is done.
    pub expect: String,
}

impl Plan {
    /// The most sandboxes that a burst or a sweep may hold at once.
    pub const MOST_AT_ONCE: u64 = 4096;
    /// The most samples that can be asked for, and the most arrivals a second.
    pub const MOST_SAMPLES: u64 = 1_000_000;
    /// The largest working set, and the largest change, in bytes.
    pub const LARGEST_WORKING_SET: u64 = 4 << 30;

    /// The default plan.
    pub fn new(store: Store, program: PathBuf) -> Self {
        Self {
            store,
            program,
            template: Template::DEFAULT.into(),
            work: None,
            expect: None,
            inputs: Inputs::default(),
            workloads: None,
            parts: None,
            ways: None,
            known_peers: Peer::built_in(),
            peers: None,
            caches: Cache::ALL.into(),
            duration: Duration::from_secs(120),
            samples: None,
            timeout: Duration::from_secs(60),
            pause: Duration::from_secs(3),
            burst: 100,
            rate: 50,
            memory_sizes: vec![128 << 20, 1 << 30, 8 << 30, 64 << 30],
            working_sets: vec![1 << 20, 8 << 20, 32 << 20],
            live: vec![16, 64, 256],
            changes: vec![1 << 20, 8 << 20, 64 << 20],
            firecracker: std::env::var_os("FIRECRACKER")
                .filter(|it| !it.is_empty())
                .map(Into::into),
            firecracker_snapshot: None,
        }
    }

    /// Whether any chosen part runs [the work](Self::work), and not only some of its own.
    pub fn runs_the_work(&self) -> bool {
        self.chosen_parts().into_iter().any(|part| !self.brings_own_work(part))
    }

    fn brings_own_work(&self, part: Part) -> bool {
        use Part::{Checkpoint, Fork, Isolation, Rollback, Varied, WorkingSet};
        [Varied, WorkingSet, Checkpoint, Fork, Rollback, Isolation].contains(&part)
            || part == Part::Workloads && self.work.is_none()
    }

    /// Whether it has work or files of the user's, which only peers that are named may get.
    pub fn needs_named_peers(&self) -> bool {
        self.work.is_some() && self.runs_the_work() || !self.inputs.copy_in.is_empty()
    }

    /// Whether the peers get the sandbox's files, and so run its programs in place of the host's.
    pub(crate) fn shows_peers_its_files(&self) -> bool {
        let differ = self.template != Template::DEFAULT || !self.inputs.copy_in.is_empty();
        differ && self.peers.is_some()
    }

    pub(crate) fn chosen_parts(&self) -> Vec<Part> {
        let by_default = |part| match part {
            Part::Workloads => self.workloads.is_some(),
            _ if self.workloads.is_some() => false,
            _ => self.work.is_none() || !self.brings_own_work(part),
        };
        let is_chosen =
            |part: &Part| self.parts.as_ref().map_or(by_default(*part), |it| it.contains(part));
        Part::ALL.into_iter().filter(is_chosen).collect()
    }

    /// Those that were chosen, else `usual`.
    pub(crate) fn chosen_ways(&self, usual: &[Way]) -> Vec<Way> {
        Way::all().filter(|way| self.ways.as_deref().unwrap_or(usual).contains(way)).collect()
    }

    /// Where each subject takes seconds, a peer must be the bare host, or else be named.
    pub(crate) fn wants_in_slow_parts(&self, peer: &Peer) -> bool {
        peer.is_bare_host() || self.peers.iter().flatten().any(|name| name == peer.name())
    }

    pub(crate) fn chosen_peers(&self) -> Result<Vec<&Peer>> {
        let known = self.known_peers.iter();
        // A snapshot is given to be restored, and its guest does its own work.
        let by_default = |peer: &Peer, is_wanted| match peer.needs_snapshot() {
            true => self.firecracker_snapshot.is_some(),
            false => is_wanted,
        };
        let Some(names) = &self.peers else {
            return Ok(known.filter(|peer| by_default(peer, !self.needs_named_peers())).collect());
        };
        let choices = Vec::from_iter(known.clone().map(Peer::name).chain(["all", "none"]));
        if let Some(name) = names.iter().find(|name| !choices.contains(&name.as_str())) {
            let choices = choices.join(", ");
            return Err(Error::InvalidInput(format!("unknown peer {name:?}; use {choices}")));
        }
        let is_named = |name: &str| names.iter().any(|it| it == name);
        Ok(known.filter(|it| is_named(it.name()) || by_default(it, is_named("all"))).collect())
    }
}
