//! A `thawbox.Job`, and the fields of its `Result`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use thawbox::{Command, Input, Outcome, Output, Session, Settings, Stdio};

use crate::error::size;
use crate::files::Collection;
use crate::wait::Wait;

/// The arguments of `Result` in order, but for the last, and then those of its `Stats`.
pub type Answer = (Fields, Option<Stats>);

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

pub struct Job {
    pub command: Command,
    stdin: PyBackedBytes,
    workdir: PathBuf,
    files: Vec<(PathBuf, PyBackedBytes)>,
    collect: Vec<PathBuf>,
}

impl Job {
    pub fn new(packed: Packed) -> PyResult<Self> {
        let Packed(code, words, stdin, env, workdir, limits, files, collect, stats) = packed;
        let ((timeout, cpu_time, max_output), mut words) = (limits, words.into_iter());
        let mut command = match code {
            Some(code) => Command::code(&*code),
            None => Command::new(
                words.next().ok_or_else(|| PyValueError::new_err("the command is empty"))?,
            ),
        };
        command.args(words).workdir(&workdir).stats(stats);
        command.timeout(seconds("timeout", timeout)?).cpu_time(seconds("cpu_time", cpu_time)?);
        for (name, value) in env {
            command.env(name, value);
        }
        if let Some(bytes) = size("max_output", max_output.as_deref())? {
            command.max_output(bytes);
        }
        Ok(Self { command, stdin, workdir, files, collect })
    }

    pub fn run(
        &self,
        sandbox: &mut Session,
        settings: &Settings,
        (on_stdout, on_stderr): &Listeners,
        wait: &Wait,
    ) -> thawbox::Result<Answer> {
        for (name, content) in &self.files {
            thawbox_jobs::put(sandbox, settings, &self.workdir.join(name), content)?;
        }
        let [mut stdout, mut stderr] = [on_stdout, on_stderr]
            .map(|it| it.as_ref().map(|function| Listener { function, wait }));
        let stdio = Stdio::default()
            .stdin(Input::bytes(&self.stdin))
            .stdout(stdout.as_mut().map_or(Output::Capture, |it| Output::Writer(it)))
            .stderr(stderr.as_mut().map_or(Output::Capture, |it| Output::Writer(it)));
        let report = sandbox.run_with(&self.command, stdio)?;

        let outcome = match report.outcome {
            Outcome::Cancelled => return Err(thawbox::Error::Cancelled),
            Outcome::Exited(_) => "exited",
            Outcome::Signaled(_) => "signaled",
            Outcome::Timeout | Outcome::CpuTimeout => "timeout",
            Outcome::OutOfMemory => "out_of_memory",
            _ => "crashed",
        };
        let mut collection = Collection::with_room(Command::DEFAULT_MAX_CAPTURED);
        for name in self.collect.iter().filter(|_| report.crash.is_none()) {
            collection.add(sandbox, &self.workdir, name)?;
        }
        let (warm, cold_reason) = thawbox_jobs::warmth(&report);
        let stats = report.stats.map(|it| {
            let times = [it.program_time, it.kernel_time, it.host_time];
            let [program, kernel, host] = times.map(|time| time.as_secs_f64());
            (it.syscalls, it.page_faults, it.exits, it.kvm_exits, program, kernel, host)
        });
        let fields = (
            outcome,
            report.outcome.exit_code(),
            report.stdout,
            report.stderr,
            report.truncated || collection.is_truncated,
            report.wall_time.as_secs_f64(),
            report.cpu_time.as_secs_f64(),
            report.peak_memory,
            collection.files,
            report.crash,
            warm,
            cold_reason,
        );
        Ok((fields, stats))
    }
}

pub fn seconds(name: &str, value: Option<f64>) -> PyResult<Option<Duration>> {
    let finite = value.filter(|&value| value != f64::INFINITY);
    let wrong = |_| PyValueError::new_err(format!("{name} must be a number of seconds, or None"));
    finite.map(Duration::try_from_secs_f64).transpose().map_err(wrong)
}

struct Listener<'a> {
    function: &'a Py<PyAny>,
    wait: &'a Wait,
}

impl Write for Listener<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match crate::exit::attach(|py| self.function.call1(py, (bytes,)).map(drop)) {
            Some(Ok(())) => return Ok(bytes.len()),
            Some(Err(exception)) => self.wait.fail(exception),
            None => {}
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
