//! The conversation with a running guest: its commands, files, tools and connections.
//!
//! Nothing here knows of templates or pools, or where the VM is.

mod attend;
mod attributes;
mod command;
mod directory;
mod files;
mod granting;
mod handle;
mod input;
mod output;
mod owned;
mod page_owners;
mod pairs;
mod publishing;
mod reboot;
mod relay;
mod report;
mod run;
mod spawn;
mod stats;
mod stream;
mod tool_call;
mod transfer;
mod tree;
mod volumes;
mod warmth;
mod watch;
mod wire;

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use abi::message::Request;

pub use self::command::Command;
pub use self::handle::Handle;
pub use self::input::{Input, InputWriter};
pub use self::output::{Output, Stdio};
pub(crate) use self::owned::{Frozen, OwnedSession};
pub use self::page_owners::PageOwner;
pub use self::report::{Killed, NoSpace, Report};
use self::run::Run;
pub use self::stats::Stats;
use self::transfer::Copy;
pub(crate) use self::transfer::VisitAll;
pub(crate) use self::transfer::is_safe;
pub use self::transfer::{ArchiveWriter, Transfer};
pub(crate) use self::tree::apply_entry;
use self::volumes::Mounting;
pub use self::warmth::{ColdReason, Warmth};
pub use self::watch::Watcher;
pub(crate) use self::wire::RESERVED_ID;
use self::wire::Wire;
use crate::link::Link;
use crate::options::Limits;
use crate::tools::Grant;
use crate::volume::Volumes;
use crate::{Entry, Error, Restore, Result, Settings, trace};

/// One thread's way to run commands in a guest, and to reach its files.
///
/// It is to a [`Sandbox`](crate::Sandbox) and a [`View`](crate::View) what `Path` is to `PathBuf`:
/// both deref to it. So a function that takes `&mut Session` works with either, and can neither
/// snapshot nor end the guest.
pub struct Session<L: ?Sized = dyn Link> {
    pub(crate) profile: Profile,
    handle: Handle,
    pub(crate) start_time: Duration,
    pub(crate) grant: Option<Arc<Grant>>,
    mounting: Mounting,
    /// Why the guest must not run again.
    pub(crate) crash: Option<String>,
    pub(crate) wire: Wire<L>,
}

/// What the host knows of a guest without asking it.
#[derive(Clone)]
pub(crate) struct Profile {
    /// The name of its template, for errors.
    pub template: String,
    pub settings: Arc<Settings>,
    pub limits: Limits,
    pub volumes: Volumes,
    /// Whether it is sure to hold its runtime's command line, which then need not be sent.
    pub knows_runtime: bool,
    /// Whether it runs this release's kernel, as all do but those that another has stored.
    pub has_own_kernel: bool,
}

impl Profile {
    /// That of a guest which is booted.
    pub fn new(template: &str, settings: Arc<Settings>, limits: Limits) -> Self {
        let (template, volumes) = (template.into(), Volumes::default());
        Self { template, settings, limits, volumes, knows_runtime: false, has_own_kernel: true }
    }
}

impl<L: Link> Session<L> {
    pub(crate) fn new(link: L, profile: Profile, handle: Handle) -> Self {
        handle.attach(link.waker());
        let (start_time, wire) = (Duration::ZERO, Wire::new(link));
        let mounting = Mounting::default();
        Self { profile, handle, start_time, grant: None, mounting, crash: None, wire }
    }
}

impl Session {
    /// Has each piece of [code](Command::code) run in a copy of the runtime that is waiting, so that
    /// later code, and snapshots, find it waiting too. Otherwise the first piece uses it up, which
    /// is quicker. A runtime cannot be copied if its preloaded modules keep something open, nor can
    /// a Python in which they have started threads.
    pub fn keep_warm(&mut self) -> Result<()> {
        // An older kernel refuses it, and nothing waits for the reply.
        self.operate("keep warm", |wire, _, _| wire.request(&Request::KeepStandby).map(drop))
    }

    /// Gives the RAM that the guest has freed back to the host now. Call it before a long wait in a
    /// sandbox that is not [shared](crate::Sandbox::share): a guest that runs does this by itself,
    /// after two quiet seconds. A pool cannot rewind a VM that has given any back.
    pub fn trim_memory(&mut self) -> Result<()> {
        self.ask("trim memory", |_| Ok(Request::Trim))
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
        let report = self.operate("run", |wire, handle, profile| {
            Run::spawn(wire, handle, profile, &command, stdio)?.finish()
        });
        if let Ok(report) = &report {
            self.crash.clone_from(&report.crash);
        }
        let flushed = self.flush_after_command();
        report.and_then(|report| flushed.and(Ok(report)))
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
        self.operate("import", |wire, handle, profile| {
            let path = spawn::resolve(&profile.settings, Some(path.as_ref()))?;
            Copy::new(wire, handle, options).import(|stream| Request::Import { path, stream }, fill)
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
        mut visit: impl FnMut(&Entry, &mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        self.export_with_attributes(path.as_ref(), options, &mut |entry, _, content| {
            visit(entry, content)
        })
    }

    /// The same, with each entry's extended attributes.
    pub(crate) fn export_with_attributes(
        &mut self,
        path: &Path,
        options: Transfer,
        visit: &mut VisitAll,
    ) -> Result<()> {
        self.operate("export", |wire, handle, profile| {
            let path = spawn::resolve(&profile.settings, Some(path))?;
            Copy::new(wire, handle, options).export(path, visit)
        })
    }

    /// Whether an import can have extended attributes, which a stored sandbox's kernel may not know.
    pub(crate) fn takes_attributes(&mut self, options: Transfer) -> Result<bool> {
        self.operate("import", |wire, handle, _| {
            Copy::new(wire, handle, options).ask_if_known(&abi::message::Request::CheckAttributes)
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

    /// How long the sandbox took to start, or zero for a view. Pages that are restored on demand
    /// count towards its commands.
    pub fn start_time(&self) -> Duration {
        self.start_time
    }
}

impl<L: Link + ?Sized> Session<L> {
    fn operate<T>(
        &mut self,
        name: &str,
        operation: impl FnOnce(&mut Wire<L>, &Handle, &Profile) -> Result<T>,
    ) -> Result<T> {
        if let Some(reason) = &self.crash {
            return Err(Error::Crashed(reason.clone()));
        }
        let result = self.ensure_mounted().and_then(|()| {
            trace::phase(name, || operation(&mut self.wire, &self.handle, &self.profile))
        });
        self.wire.link.release_ids();
        if let Err(Error::Crashed(reason)) = &result {
            self.crash = Some(reason.clone());
        }
        if matches!(result, Err(Error::Crashed(_) | Error::TimedOut(_) | Error::Cancelled)) {
            self.wire.is_spoilt = true;
        }
        result.map_err(|error| error.blaming(&self.profile.template))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("template", &self.profile.template).finish_non_exhaustive()
    }
}
