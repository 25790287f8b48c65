//! How a run is reported: its exit status, Thawbox's own remarks, and the result object.

use std::time::Duration;

use serde::Serialize;
use thawbox::copy::Copied;
use thawbox::{Error, Outcome, Report, Restore, Warmth};
use thawbox_units::show_size;

use crate::bytes::{Base64, Lossy, text};
use crate::collect::Collected;
use crate::{FrontEnd, Stats};

/// The exit status when Thawbox itself fails.
const FAILURE: u8 = 125;

const SIGKILL: u8 = 9;

/// How many of the entries that a copy left out are named.
const MAX_NAMED: usize = 10;

/// What a run was allowed, for the remarks on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub front_end: FrontEnd,
    pub memory: u64,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub max_output: Option<u64>,
}

/// All that is known of a run, however far it got.
#[derive(Default)]
pub struct Run {
    pub limits: Limits,
    pub start_time: Duration,
    pub teardown_time: Duration,
    pub restore: Option<Restore>,
    pub report: Option<Report>,
    /// `None` unless the job has run, and has asked for files.
    pub collected: Option<Collected>,
    /// It was only to copy files, so the lack of a report is no failure.
    pub has_no_command: bool,
    /// The first signal that asked Thawbox to stop.
    pub signal: Option<u8>,
    pub notes: Vec<String>,
    pub errors: Vec<Error>,
}

/// The result object.
#[derive(Serialize)]
pub struct Object<'a> {
    outcome: &'static str,
    exit_code: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
    stdout: Lossy<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<Base64<'a>>,
    stderr: Lossy<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<Base64<'a>>,
    truncated: bool,
    cpu_us: u128,
    peak_memory_bytes: u64,
    timings_us: Timings,
    restore: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warm: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cold_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<Stats>,
    #[serde(flatten)]
    collected: &'a Option<Collected>,
}

#[derive(Serialize)]
struct Timings {
    restore: u128,
    exec: u128,
    teardown: u128,
}

#[derive(Serialize)]
struct Counts {
    mode: &'static str,
    faults: u64,
    pages_prefetched: u64,
    rewound: bool,
}

/// A job that got no sandbox.
impl From<Error> for Run {
    fn from(error: Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

impl Run {
    pub fn exit_code(&self) -> u8 {
        self.verdict().1
    }

    pub fn is_error(&self) -> bool {
        self.verdict().0 == "error"
    }

    /// Whether it got as far as the command's end, with a sandbox that can still be asked for files.
    pub fn has_finished(&self) -> bool {
        self.report.as_ref().map_or(self.errors.is_empty(), |report| report.crash.is_none())
    }

    /// About how many bytes its output and its files hold.
    pub fn size(&self) -> usize {
        let output = self.report.as_ref().map_or(0, |it| it.stdout.len() + it.stderr.len());
        output + self.collected.as_ref().map_or(0, Collected::size)
    }

    /// The outcome's name and the exit status. A command's own failure outranks a later one of a
    /// copy, which it has usually caused.
    pub fn verdict(&self) -> (&'static str, u8) {
        let interrupted = ("signaled", 128 + self.signal.unwrap_or(SIGKILL));
        match (self.report.as_ref().map(|report| report.outcome), self.errors.first()) {
            (None | Some(Outcome::Exited(0)), Some(error)) => match error {
                Error::Cancelled => interrupted,
                Error::Crashed(_) => ("crashed", error.exit_code()),
                _ => ("error", error.exit_code()),
            },
            (Some(outcome), _) => match outcome {
                Outcome::Cancelled => interrupted,
                Outcome::Exited(_) => ("exited", outcome.exit_code()),
                Outcome::Signaled(_) => ("signaled", outcome.exit_code()),
                Outcome::Timeout | Outcome::CpuTimeout => ("timeout", outcome.exit_code()),
                Outcome::OutOfMemory => ("out_of_memory", outcome.exit_code()),
                _ => ("crashed", outcome.exit_code()),
            },
            (None, None) if self.has_no_command => ("exited", 0),
            (None, None) => ("error", FAILURE),
        }
    }

    /// Says what a copy to the host has left out.
    pub fn note_copy(&mut self, copied: &Copied) {
        if let Some(path) = &copied.moved_to {
            let path = path.display();
            self.notes
                .push(format!("a --copy-out folder was renamed during the run; copied to {path}"));
        }
        let named = copied.skipped.iter().take(MAX_NAMED);
        self.notes
            .extend(named.map(|skipped| format!("left out {}: {}", skipped.path, skipped.reason)));
        if let more @ 1.. = copied.skipped_count.saturating_sub(MAX_NAMED as u64) {
            self.notes.push(format!("left out {more} more"));
        }
        if let refused @ 1.. = copied.refused {
            self.errors.push(Error::Copy(format!(
                "the host refused {refused} of the names of --copy-out; \
             copy to another folder or file system"
            )));
        }
        if let conflicts @ 1.. = copied.conflicts {
            let remedy = if conflicts > copied.in_the_way {
                "copy to another folder, or overwrite files with --force"
            } else {
                "a file and a folder never replace each other, so move the host's or copy elsewhere"
            };
            self.errors.push(Error::Copy(format!(
                "--copy-out found {conflicts} of its names taken on the host; {remedy}"
            )));
        }
    }

    /// What the command's own output does not tell.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = self.report.as_ref().map_or_else(Vec::new, |report| self.explain(report));
        remarks.extend(self.notes.iter().cloned());
        remarks.extend(self.errors.iter().map(Error::to_string));
        remarks
    }

    /// What the sandbox ran out of, if anything, and how to give it more.
    pub fn advice(&self) -> Option<String> {
        let (Limits { front_end, memory, .. }, report) = (self.limits, self.report.as_ref()?);
        match report.out_of_memory.first() {
            Some(killed) => Some(front_end.explain_kill(killed)),
            None if report.outcome == Outcome::OutOfMemory => {
                Some(front_end.explain_memory(memory, "the command"))
            }
            None => report.no_space.map(|no_space| front_end.explain_no_space(no_space)),
        }
    }

    fn explain(&self, report: &Report) -> Vec<String> {
        let (limits, mut remarks) = (self.limits, Vec::from_iter(self.advice()));
        remarks.extend(report.kept_links.first().map(|first| {
            let more = if report.kept_links.len() > 1 { ", and others like it," } else { "" };
            format!(
                "the link {first}{more} stayed in the sandbox, as it could lead out of its volume"
            )
        }));
        remarks.extend(report.truncated.then(|| match limits.max_output {
            Some(cap) => format!(
                "output past {} was dropped; raise the limit with --max-output",
                show_size(cap)
            ),
            None => "output that had not been read yet was dropped".into(),
        }));
        remarks.extend(match report.outcome {
            Outcome::Timeout => limits.timeout.map(|limit| {
                format!("timed out after {limit:?}; raise the limit with --timeout (0 for none)")
            }),
            Outcome::CpuTimeout => limits.cpu_time.map(|limit| {
                format!(
                    "used up {limit:?} of CPU time; raise the limit with --cpu-time (0 for none)"
                )
            }),
            Outcome::Cancelled => Some("interrupted; the command was killed".into()),
            _ => report.crash.as_ref().map(|reason| format!("the sandbox crashed: {reason}")),
        });
        remarks
    }

    pub fn to_object(&self) -> Object<'_> {
        let report = self.report.as_ref();
        let (outcome, exit_code) = self.verdict();
        let (stdout, stdout_base64) = text(report.map_or(&[], |report| &report.stdout));
        let (stderr, stderr_base64) = text(report.map_or(&[], |report| &report.stderr));
        let crash = report.and_then(|report| report.crash.clone());
        let errors =
            Vec::from_iter(crash.into_iter().chain(self.errors.iter().map(Error::to_string)));
        let (warm, cold_reason) = report.map_or((None, None), warmth);
        Object {
            outcome,
            exit_code,
            error: (!errors.is_empty()).then(|| errors.join("\n")),
            advice: self.advice(),
            stdout,
            stdout_base64,
            stderr,
            stderr_base64,
            truncated: report.is_some_and(|report| report.truncated),
            cpu_us: report.map_or(0, |report| report.cpu_time.as_micros()),
            peak_memory_bytes: report.map_or(0, |report| report.peak_memory),
            timings_us: Timings {
                restore: self.start_time.as_micros(),
                exec: report.map_or(0, |report| report.wall_time.as_micros()),
                teardown: self.teardown_time.as_micros(),
            },
            restore: self.restore.map(|restore| Counts {
                mode: restore.mode.name(),
                faults: restore.faults,
                pages_prefetched: restore.pages_prefetched,
                rewound: restore.rewound,
            }),
            warm,
            cold_reason,
            stats: report.and_then(|report| report.stats.as_ref()).map(Stats::from),
            collected: &self.collected,
        }
    }
}

/// Whether code found its runtime waiting, and if not, why.
pub fn warmth(report: &Report) -> (Option<bool>, Option<String>) {
    match &report.warmth {
        None => (None, None),
        Some(Warmth::Warm) => (Some(true), None),
        Some(Warmth::Cold(reason)) => (Some(false), Some(reason.to_string())),
    }
}

pub fn to_line(object: &impl Serialize) -> String {
    serde_json::to_string(object).expect("the object is plain data") + "\n"
}
