//! A `thawbox.Job`, and the fields of its `Result`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use thawbox::{Error, Outcome, Output, Session, Settings, Stdio};
use thawbox_jobs::{Bytes, Callback, FrontEnd, Inputs, Job, Name, Request, Runner};
use thawbox_units::Limit;

use crate::error::{raise, size};
use crate::wait::Wait;

/// The first arguments of `Result` in order, those of its `Stats`, and its advice.
pub type Answer = (Fields, Option<Stats>, Option<String>);

type Fields = (
    &'static str,
    u8,
    Vec<u8>,
    Vec<u8>,
    bool,
    f64,
    f64,
    u64,
    BTreeMap<OsString, Vec<u8>>,
    Option<String>,
    Option<bool>,
    Option<String>,
);

type Stats = (BTreeMap<String, u64>, u64, u64, Option<u64>, f64, f64, f64);

/// What `Job._pack` gives. A tuple is much quicker to take apart than an object.
#[derive(FromPyObject)]
pub struct Packed(
    Option<PyBackedBytes>,
    Vec<OsString>,
    PyBackedBytes,
    Vec<(OsString, OsString)>,
    PathBuf,
    (Option<f64>, Option<f64>, Option<String>),
    Vec<(PathBuf, PyBackedBytes)>,
    Vec<PathBuf>,
    bool,
);

/// What is called with standard output, and with standard error.
pub type Listeners = (Option<Py<PyAny>>, Option<Py<PyAny>>);

/// A sandbox's limits, where they are not its template's.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub cpus: Option<u32>,
}

/// The same, as Python passes them.
pub type PackedSizes = (Option<String>, Option<String>, Option<u32>);

impl Sizes {
    pub fn parse((memory, disk, cpus): PackedSizes) -> PyResult<Self> {
        Ok(Self {
            memory: size("memory", memory.as_deref())?,
            disk: size("disk", disk.as_deref())?,
            cpus,
        })
    }
}

impl Packed {
    pub fn into_request(self, Sizes { memory, disk, cpus }: Sizes) -> PyResult<Request> {
        let Self(code, words, stdin, env, workdir, limits, files, collect, stats) = self;
        if code.is_none() && words.is_empty() {
            return Err(PyValueError::new_err("the command is empty"));
        }
        let (timeout, cpu_time, max_output) = limits;
        let words = Some(words.into_iter().map(Bytes::from).collect());
        let (command, args) = if code.is_some() { (None, words) } else { (words, None) };
        let job = Job {
            code: code.map(Bytes::owning),
            script: None,
            command,
            args,
            stdin: Bytes::owning(stdin),
            env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            timeout: Some(Limit(seconds("timeout", timeout)?)),
            memory,
            disk,
            cpus,
            files: files.into_iter().map(|(name, it)| (name.into(), Bytes::owning(it))).collect(),
            collect: collect.into_iter().map(Name::from).collect(),
            stats,
        };
        Ok(Request {
            job,
            workdir: Some(workdir.into()),
            cpu_time: Some(Limit(seconds("cpu_time", cpu_time)?)),
            max_output: size("max_output", max_output.as_deref())?,
            ..Request::default()
        })
    }
}

pub fn runner(request: Request, settings: &Settings) -> PyResult<Runner> {
    Runner::new(request, settings, FrontEnd::Python).map_err(raise)
}

/// Thawbox's own failures are errors, and so is a job that was cancelled.
pub fn run(
    runner: &mut Runner,
    session: &mut Session,
    (on_stdout, on_stderr): &Listeners,
    wait: &Wait,
) -> thawbox::Result<Answer> {
    let run = runner.run(session, Inputs::None, |session, command, stdin| {
        let [mut stdout, mut stderr] = [on_stdout, on_stderr]
            .map(|it| it.as_ref().map(|it| Callback(|bytes| call(it, bytes, wait))));
        let stdio = Stdio::default()
            .stdin(stdin)
            .stdout(stdout.as_mut().map_or(Output::Capture, |it| Output::Writer(it)))
            .stderr(stderr.as_mut().map_or(Output::Capture, |it| Output::Writer(it)));
        let report = session.run_with(command, stdio)?;
        if report.outcome == Outcome::Cancelled { Err(Error::Cancelled) } else { Ok(report) }
    });
    let ((outcome, exit_code), advice) = (run.verdict(), run.advice());
    let report = match (run.report, run.errors.into_iter().next()) {
        (Some(report), None) => report,
        (_, error) => return Err(error.unwrap_or(Error::Cancelled)),
    };
    let files = run.collected.into_iter().flat_map(|collected| collected.files);
    let (warm, cold_reason) = thawbox_jobs::warmth(&report);
    let stats = report.stats.map(|it| {
        let times = [it.program_time, it.kernel_time, it.host_time];
        let [program, kernel, host] = times.map(|time| time.as_secs_f64());
        (it.syscalls, it.page_faults, it.exits, it.kvm_exits, program, kernel, host)
    });
    let fields = (
        outcome,
        exit_code,
        report.stdout,
        report.stderr,
        report.truncated,
        report.wall_time.as_secs_f64(),
        report.cpu_time.as_secs_f64(),
        report.peak_memory,
        files.filter_map(|(name, content)| Some((name, content?))).collect(),
        report.crash,
        warm,
        cold_reason,
    );
    Ok((fields, stats, advice))
}

pub fn seconds(name: &str, value: Option<f64>) -> PyResult<Option<Duration>> {
    let finite = value.filter(|&value| value != f64::INFINITY);
    let wrong = |_| PyValueError::new_err(format!("{name} must be a number of seconds, or None"));
    finite.map(Duration::try_from_secs_f64).transpose().map_err(wrong)
}

/// A listener's exception kills the job.
fn call(listener: &Py<PyAny>, bytes: &[u8], wait: &Wait) -> io::Result<()> {
    let called = crate::exit::attach(|py| listener.call1(py, (bytes,)).map(drop));
    let called = called.and_then(|called| called.map_err(|exception| wait.fail(exception)).ok());
    called.ok_or(io::ErrorKind::BrokenPipe.into())
}
