//! Every sample of a benchmark, in the form that is stored as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Host, Result};

/// Declares an enum whose variants have one name, on the command line and in every file.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$note])* #[serde(rename = $name)] $variant,)+
        }

        impl $type {
            pub(crate) const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)+ })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                let known = Self::ALL.into_iter().find(|it| it.to_string() == name);
                known.ok_or_else(|| Error::InvalidInput(format!("use {}", [$($name),+].join(", "))))
            }
        }
    };
}

named! {
    /// A part of the benchmark.
    Part {
        /// One run at a time.
        Starts = "starts",
        /// The same, of varied programs.
        Varied = "varied",
        /// The same, each after a pause.
        Idle = "idle",
        /// Many runs at once.
        Burst = "burst",
        /// Runs that arrive at a rate, whether or not earlier ones have ended.
        Arrivals = "arrivals",
        /// A sweep over the number of cores. A sample is the time from one result to the next.
        Throughput = "throughput",
        /// A sweep over the limit on memory.
        Memory = "memory",
        /// A sweep over the memory that a run touches.
        WorkingSet = "working-set",
        /// A sweep over the number of live sandboxes.
        Live = "live",
        /// Storing a sandbox, in a sweep over the memory that it has changed.
        Checkpoint = "checkpoint",
        /// Copying it, in the same sweep.
        Fork = "fork",
        /// Going back to its last checkpoint, in the same sweep.
        Rollback = "rollback",
        /// What a program pays once it has started.
        Isolation = "isolation",
        /// Whole jobs on one core.
        Workloads = "workloads",
    }
}

named! {
    /// The state of the host's page cache.
    Cache {
        /// The snapshot's files are cached.
        Warm = "warm",
        /// They are not, and no process holds their pages.
        Cold = "cold",
    }
}

named! {
    /// A part of a run.
    Phase {
        /// From when it was due until it was begun.
        Queue = "queue",
        /// Opening the template.
        Open = "open",
        /// Getting a sandbox or a process.
        Start = "start",
        /// From then until the result.
        Run = "run",
        /// From then until everything has been given back.
        Teardown = "teardown",
    }
}

named! {
    /// Something that isolation makes dearer.
    Cost {
        /// `getppid`.
        SystemCall = "system-call",
        /// `fork`, `execve` of a tiny static program, and `wait4`.
        ForkExec = "fork-exec",
        /// The first write to a page, next to the last one.
        PageFault = "page-fault",
        /// The same, 256 KiB from the last one.
        ScatteredFault = "scattered-fault",
        /// Creating, writing, reading and removing a file of 4 KiB.
        SmallFile = "small-file",
        /// A million steps of arithmetic.
        Computation = "computation",
        /// `getppid` through glibc.
        GlibcCall = "glibc-call",
        /// `getppid` through musl.
        MuslCall = "musl-call",
        /// Creating, writing and removing a file of 100 bytes, through glibc.
        CreateRemove = "create-remove",
        /// `fork`, `execv` of a tiny program that is linked with glibc, and `waitpid`.
        DynamicExec = "dynamic-exec",
        /// The first write to a page, far from the last one, in 128 MiB from `malloc`.
        HeapTouch = "heap-touch",
        /// The host's memory for one idle Python.
        Memory = "memory",
    }
}

named! {
    /// What a sample counts.
    Unit {
        /// Time.
        Nanoseconds = "ns",
        /// Memory.
        Bytes = "bytes",
    }
}

/// All that one benchmark found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The version of this form.
    pub version: u32,
    /// Where and when it ran.
    pub host: Host,
    /// The template's name.
    pub template: String,
    /// The code or command. It is empty if each part brought its own.
    pub work: String,
    /// The options that gave it more than its template.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// Whether it was stopped before its end.
    pub was_interrupted: bool,
    /// Who took part.
    pub subjects: Vec<Profile>,
    /// What was measured.
    pub series: Vec<Series>,
    /// What was not, and why.
    pub omitted: Vec<Omission>,
}

/// A way of using Thawbox, or a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// Its name on the command line and in keys.
    pub name: String,
    /// Its name in tables and charts.
    pub label: String,
    /// What stands between the work and the host.
    pub isolates: String,
    /// Its version, in its own words.
    pub version: String,
    /// Whether it is no peer.
    pub is_thawbox: bool,
}

/// What a series is of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Key {
    /// The part.
    pub part: Part,
    /// The state of the page cache.
    pub cache: Cache,
    /// The subject's name.
    pub subject: String,
    /// The burst's size, the rate, the pause in milliseconds, or the point of a sweep.
    pub size: Option<u64>,
    /// The cost of isolation.
    pub cost: Option<Cost>,
    /// The workload's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}

/// The samples of one subject at one thing, in the order that they were taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Series {
    /// What it is of.
    #[serde(flatten)]
    pub key: Key,
    /// What the samples count.
    pub unit: Unit,
    /// The restore modes that really ran.
    pub restored_by: BTreeSet<String>,
    /// The samples; at least one.
    pub samples: Vec<u64>,
    /// For each sample, the turn in which it was taken.
    pub turns: Vec<u32>,
    /// For each sample, the phases that add up to it.
    pub phases: BTreeMap<Phase, Vec<u64>>,
}

/// Something that was asked for and not measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Omission {
    /// The subject's label.
    pub subject: String,
    /// The part, with its cache if that was cold.
    pub part: String,
    /// Why not.
    pub reason: String,
    /// Whether it had worked at first, and then failed or gave a wrong answer.
    pub broke_down: bool,
}

impl Results {
    pub(crate) const VERSION: u32 = 1;
    /// The largest file that [`read`](Self::read) takes, in bytes.
    pub const LARGEST: u64 = 1 << 30;

    /// Reads the JSON form. `name` is for messages.
    pub fn read(name: &str, source: impl Read) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let refuse = |why: &dyn fmt::Display| {
            Error::InvalidInput(format!("{name} is not a result of `thawbox bench --json`: {why}"))
        };
        let (mut text, mut source) = (Vec::new(), source.take(Self::LARGEST));
        source.by_ref().take(4096).read_to_end(&mut text).map_err(|why| refuse(&why))?;
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(refuse(&"it does not start with a JSON object"));
        }
        source.read_to_end(&mut text).map_err(|why| refuse(&why))?;
        if source.limit() == 0 {
            return Err(refuse(&"it has 1 GiB or more"));
        }
        let Versioned { version } = serde_json::from_slice(&text).map_err(|why| refuse(&why))?;
        if version > Self::VERSION {
            return Err(Error::InvalidInput(format!("{name} needs a newer release of Thawbox")));
        }
        let results: Self = serde_json::from_slice(&text).map_err(|why| refuse(&why))?;
        match results.series.iter().find(|series| !results.holds_together(series)) {
            Some(series) => Err(refuse(&format_args!("the series {} is damaged", series.key))),
            None => Ok(results),
        }
    }

    fn holds_together(&self, series: &Series) -> bool {
        let Series { key, samples, turns, phases, .. } = series;
        let is_sound = |it: &Vec<u64>| it.len() == turns.len() && it.iter().all(|it| it >> 56 == 0);
        !turns.is_empty()
            && phases.values().chain([samples]).all(is_sound)
            && self.subjects.iter().any(|subject| subject.name == key.subject)
    }

    /// Where Thawbox itself failed or gave a wrong answer.
    pub fn thawbox_breakdowns(&self) -> impl Iterator<Item = &Omission> {
        let is_ours =
            |label: &str| self.subjects.iter().any(|it| it.is_thawbox && it.label == label);
        self.omitted.iter().filter(move |it| it.broke_down && is_ours(&it.subject))
    }

    pub(crate) fn profile(&self, series: &Series) -> &Profile {
        let found = self.subjects.iter().find(|subject| subject.name == series.key.subject);
        found.expect("every series has its subject")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.part, self.cache, self.subject)?;
        self.size.map_or(Ok(()), |size| write!(f, "/{size}"))?;
        self.item().map_or(Ok(()), |item| write!(f, "/{item}"))
    }
}
