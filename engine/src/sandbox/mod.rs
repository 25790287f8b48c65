//! A running guest, as its user sees it.

mod call;
mod command;
mod connection;
mod granting;
mod handle;
mod input;
mod job;
mod names;
mod options;
mod output;
mod owners;
mod pairs;
mod report;
mod saving;
mod shared;
mod stats;
mod stream;
mod transfer;
mod warmth;
mod wire;

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::message::Request;
use thawbox_snapshotter::Lazy;

pub use self::command::Command;
pub use self::connection::Connection;
pub use self::handle::Handle;
pub use self::input::{Input, InputWriter};
use self::job::Job;
pub use self::options::{Options, RestoreMode, UnknownRestoreMode};
pub use self::output::{Output, Stdio};
pub use self::owners::PageOwner;
pub use self::report::{Killed, Outcome, Report, Restore};
pub use self::shared::SharedSandbox;
pub use self::stats::Stats;
use self::transfer::Copy;
pub(crate) use self::transfer::is_safe;
pub use self::transfer::{ArchiveWriter, Transfer};
pub use self::warmth::{ColdReason, Warmth};
use self::wire::Wire;
use crate::link::Link;
use crate::pool::Held;
use crate::template::Origin;
use crate::tools::Grant;
use crate::vm::Restoring;
use crate::{Entry, Error, Result, Template, trace};

/// One fresh VM. Its commands share its files and background processes, which run only during a
/// call to it. Dropping it destroys all of that.
pub struct Sandbox {
    wire: Wire,
    handle: Handle,
    origin: Origin,
    grant: Option<Arc<Grant>>,
    start_time: Duration,
    /// Why the guest must not run again.
    crash: Option<String>,
}

impl Sandbox {
    /// Starts a sandbox with the template's defaults.
    pub fn start(template: &Template) -> Result<Self> {
        Self::start_with(template, Options::default())
    }

    /// Starts a sandbox.
    pub fn start_with(template: &Template, options: Options) -> Result<Self> {
        let options = options.warm(template.starts_warm(options));
        Self::start_by(template, options, || template.start_vm(options))
    }

    /// Starts a sandbox whose memory follows a [prefetch policy](crate::snapshotter::Policy) of the
    /// caller's, or whose faults are traced. The mode in `options` is not used. The caller's code
    /// cannot run in a worker, so the template must have [none](Template::in_workers).
    ///
    /// ```no_run
    /// use thawbox::snapshotter::{FaultTrace, Lazy, OnDemand};
    /// # use thawbox::{Command, Options, Sandbox, Template};
    /// # let template = Template::open("default")?;
    ///
    /// let trace = FaultTrace::default();
    /// let lazy = Lazy::new(OnDemand).trace(&trace);
    /// Sandbox::start_lazily(&template, Options::default(), lazy)?.run(&Command::new("true"))?;
    /// println!("it touched {} pages", trace.pages().len());
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn start_lazily(template: &Template, options: Options, lazy: Lazy) -> Result<Self> {
        let options = options.restore(RestoreMode::Auto);
        Self::start_by(template, options, || template.resume_lazily(options, lazy))
    }

    /// Starts a sandbox whose [faults](Self::faults) are traced. It is restored by
    /// [`RestoreMode::Uffd`] if `options` say so, and otherwise it prefetches `working_set`, or
    /// else the snapshot's own.
    pub fn start_traced(
        template: &Template,
        options: Options,
        working_set: Option<Vec<u32>>,
    ) -> Result<Self> {
        let prefetches = options.restore != RestoreMode::Uffd;
        let options = options.restore(RestoreMode::Auto);
        let restoring = Restoring::Traced { prefetches, working_set };
        Self::start_by(template, options, || template.resume(options, restoring))
    }

    fn start_by(
        template: &Template,
        options: Options,
        start: impl FnOnce() -> Result<Box<dyn Link>>,
    ) -> Result<Self> {
        let started = Instant::now();
        let link = Held::own(trace::phase("start", start)?);
        Ok(Self::holding(link, template.origin(options), Handle::default(), started))
    }

    pub(crate) fn around(vm: Box<dyn Link>, origin: Origin) -> Self {
        Self::holding(Held::own(vm), origin, Handle::default(), Instant::now())
    }

    /// Has KVM finish making the VM, which it otherwise does at the first command or copy. No
    /// instruction of the guest's runs. On some kernels that step can need another VM, which a
    /// [jail](crate::Jail::allow_sandbox) would forbid, so call this before entering one.
    pub fn prime(&mut self) -> Result<()> {
        trace::phase("prime", || self.wire.link.local().map_or(Ok(()), |vm| vm.prime()))
    }

    pub(crate) fn is_in_worker(&self) -> bool {
        self.origin.base.workers.is_some()
    }

    pub(crate) fn holding(link: Held, origin: Origin, handle: Handle, since: Instant) -> Self {
        handle.attach(link.waker());
        let (wire, start_time) = (Wire::new(link), since.elapsed());
        Self { wire, handle, origin, grant: None, start_time, crash: None }
    }

    /// Has each piece of [code](Command::code) run in a copy of the runtime that is waiting, so that
    /// later code, and snapshots, find it waiting too. Otherwise the first piece uses it up, which
    /// is quicker. A runtime cannot be copied if its preloaded modules keep something open, nor can
    /// a Python in which they have started threads.
    pub fn keep_warm(&mut self) -> Result<()> {
        // An older kernel refuses it, and nothing waits for the reply.
        self.operate("keep warm", |wire, _, _| wire.request(&Request::KeepStandby).map(drop))
    }

    /// Runs a command with no input, and captures its output.
    pub fn run(&mut self, command: &Command) -> Result<Report> {
        self.run_with(command, Stdio::default())
    }

    /// Runs a command until it ends. What it leaves in the background gets only a moment to finish.
    ///
    /// ```no_run
    /// use std::os::fd::AsFd;
    /// # use thawbox::{Command, Input, Output, Sandbox, Stdio, Template};
    /// # let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    ///
    /// let stdout = std::io::stdout();
    /// let stdio = Stdio::default().stdin(Input::bytes(b"b\na\n")).stdout(Output::Fd(stdout.as_fd()));
    /// let report = sandbox.run_with(&Command::new("sort"), stdio)?;
    /// std::process::exit(report.outcome.exit_code().into());
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn run_with(&mut self, command: &Command, stdio: Stdio) -> Result<Report> {
        let command = command.with_defaults(self.grant.as_ref().map_or(&[], |grant| grant.env()));
        let report = self.operate("run", |wire, handle, origin| {
            Job::spawn(wire, handle, origin, &command, stdio)?.finish()
        })?;
        self.crash.clone_from(&report.crash);
        Ok(report)
    }

    /// Copies in the entries that `fill` appends, with their root at `path`. A relative path starts
    /// at the template's working directory. A failure leaves the sandbox's files as they were.
    ///
    /// ```no_run
    /// # use thawbox::{Entry, EntryKind, Sandbox, Template, Transfer};
    /// # let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// let kind = EntryKind::File { size: 3 };
    /// let file = Entry { path: vec![], kind, mode: 0o644, uid: 0, gid: 0, modified: 0 };
    /// sandbox.import("hi.txt", Transfer::default(), |archive| archive.append(&file, &b"hi\n"[..]))?;
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn import(
        &mut self,
        path: impl AsRef<Path>,
        options: Transfer,
        fill: impl FnOnce(&mut ArchiveWriter) -> io::Result<()>,
    ) -> Result<()> {
        self.operate("import", |wire, handle, origin| {
            let path = command::resolve(origin.base.settings(), Some(path.as_ref()))?;
            Copy::new(wire, handle, options).import(path, fill)
        })
    }

    /// Calls `visit` with the file or folder at `path`, and then with all that it holds. A file
    /// comes with its content. This also works after a command was killed.
    ///
    /// No path is absolute or has `..` in it. All else is the guest's word: the entries' number,
    /// order and sizes, and links that point anywhere.
    pub fn export(
        &mut self,
        path: impl AsRef<Path>,
        options: Transfer,
        visit: impl FnMut(&Entry, &mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        self.operate("export", |wire, handle, origin| {
            let path = command::resolve(origin.base.settings(), Some(path.as_ref()))?;
            Copy::new(wire, handle, options).export(path, visit)
        })
    }

    /// A handle by which other threads can act on this sandbox's commands.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// How its memory was restored, with the counts so far.
    pub fn restore(&self) -> Restore {
        self.wire.link.restore()
    }

    /// How long it took to start. Pages that are restored on demand count towards its commands.
    pub fn start_time(&self) -> Duration {
        self.start_time
    }

    /// Destroys the sandbox, or gives it back to its pool, as dropping it does. Says how long that
    /// took.
    pub fn teardown(self) -> Duration {
        let started = Instant::now();
        trace::phase("teardown", || drop(self));
        started.elapsed()
    }

    fn operate<T>(
        &mut self,
        name: &str,
        operation: impl FnOnce(&mut Wire, &Handle, &Origin) -> Result<T>,
    ) -> Result<T> {
        if let Some(reason) = &self.crash {
            return Err(Error::Crashed(reason.clone()));
        }
        let result = trace::phase(name, || operation(&mut self.wire, &self.handle, &self.origin));
        self.wire.link.release_ids();
        if let Err(Error::Crashed(reason)) = &result {
            self.crash = Some(reason.clone());
        }
        if matches!(result, Err(Error::Crashed(_) | Error::TimedOut(_) | Error::Cancelled)) {
            self.wire.link.condemn();
        }
        result.map_err(|error| crate::template::blame(&self.origin.base.name, error))
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("template", &self.origin.base.name).finish_non_exhaustive()
    }
}
