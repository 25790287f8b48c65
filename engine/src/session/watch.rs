//! Watching a guest's folder, with no program in the guest.

use std::io::{self, ErrorKind};
use std::path::Path;

use abi::message::Request;
use abi::watch::{self, FileChange, MAX_CHANGES};

use super::spawn::resolve;
use super::transfer::Copy;
use super::{Session, Transfer};
use crate::{Error, Result, printable};

/// A folder whose changes the guest notes, until it is told to [stop](Session::unwatch). Any session
/// with that guest can use it, but none with a copy of it.
#[derive(Debug)]
pub struct Watcher {
    number: u32,
    /// For errors.
    folder: String,
}

impl Session {
    /// Has the guest note the changes in a folder. With `is_recursive` that includes all below it
    /// that is on the same file system. `None` if the guest was stored with a kernel that cannot.
    ///
    /// ```no_run
    /// # use thawbox::{Command, Sandbox, Template};
    /// # let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// let watcher = sandbox.watch("/tmp", true)?.expect("the template is not an old snapshot");
    /// sandbox.run(Command::new("mkdir").args(["-p", "/tmp/a/b"]))?;
    /// assert_eq!(sandbox.take_changes(&watcher, false)?[1].path, b"a/b");
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn watch(
        &mut self,
        folder: impl AsRef<Path>,
        is_recursive: bool,
    ) -> Result<Option<Watcher>> {
        let path = resolve(&self.profile.settings, Some(folder.as_ref()))?;
        let watcher = Watcher { number: self.wire.new_id(), folder: printable(&path) };
        let request = Request::Watch { watcher: watcher.number, path, is_recursive };
        Ok(self.ask_if_known("watch", &request)?.then_some(watcher))
    }

    /// The changes since the last call, in order. With `waits` there is at least one, however long
    /// that takes. None is lost in silence: after the last that the guest could keep, this fails. It
    /// also fails once the folder has been removed.
    pub fn take_changes(&mut self, watcher: &Watcher, waits: bool) -> Result<Vec<FileChange>> {
        let options = if waits { Transfer::default().timeout(None) } else { Transfer::default() };
        let request = |stream| Request::TakeChanges { watcher: watcher.number, waits, stream };
        let received = self.operate("take changes", |wire, handle, _| {
            Copy::new(wire, handle, options).receive(request, MAX_CHANGES)
        });
        let changes = watch::decode(&received.map_err(|error| watcher.explain(error))?);
        changes.ok_or_else(|| Error::protocol("sent malformed changes"))
    }

    /// Ends the watching. It does not wait for the guest.
    pub fn unwatch(&mut self, watcher: &Watcher) -> Result<()> {
        let request = Request::Unwatch { watcher: watcher.number };
        self.operate("unwatch", |wire, _, _| wire.request(&request).map(drop))
    }
}

impl Watcher {
    fn explain(&self, error: Error) -> Error {
        let Error::GuestFile { mut cause, .. } = error else { return error };
        if cause.raw_os_error() == Some(libc::ENOBUFS) {
            let reason = format!(
                "more than {} MiB of its changes were not fetched, so later ones are lost; watch it anew",
                MAX_CHANGES >> 20
            );
            cause = io::Error::new(ErrorKind::QuotaExceeded, reason);
        }
        Error::GuestFile { path: self.folder.clone(), cause }
    }
}
