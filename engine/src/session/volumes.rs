//! Having a guest mount its volumes, and give back what it has written to them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use abi::message::{Failure, Reply, Request};

use super::wire::{Event, RESERVED_ID, Wire};
use super::{Handle, OwnedSession, Session};
use crate::link::Link;
use crate::volume::Volumes;
use crate::{Error, Result, printable};

/// How long a guest may take to mount, or to write out what its programs have left in mappings.
const PATIENCE: Duration = Duration::from_secs(60);

/// The same for a guest whose command has had to be killed.
const BRIEF_PATIENCE: Duration = Duration::from_secs(3);

/// How a guest's volumes stand.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Mounting {
    /// It has been told to mount them, and has yet to run.
    Asked,
    /// They are mounted, or there are none.
    #[default]
    Done,
    /// It must run nothing, for this reason.
    Failed(String),
}

impl OwnedSession {
    /// Must come before any other request. The guest does not run yet, since a jail may follow.
    pub fn ask_to_mount(&mut self) {
        let volumes = self.profile.volumes.mounts();
        if !volumes.is_empty() {
            self.mounting = match self.wire.request_as(RESERVED_ID, &Request::Mount { volumes }) {
                Ok(()) => Mounting::Asked,
                Err(error) => Mounting::Failed(error.to_string()),
            };
        }
    }

    /// The guest is not to run again, not even to flush.
    pub fn forgo_flush(&mut self) {
        self.profile.volumes = Volumes::default();
    }

    /// Has the guest write out what its mappings hold, whoever else is talking to it.
    pub fn flush_volumes(&mut self) -> Result<()> {
        if self.can_have_unwritten() {
            self.flush(RESERVED_ID, PATIENCE)?;
        }
        Ok(())
    }
}

impl Session {
    pub(super) fn flush_after_command(&mut self) -> Result<()> {
        if !self.can_have_unwritten() {
            return Ok(());
        }
        let (id, was_killed) = (self.wire.new_id(), self.wire.is_spoilt);
        match self.flush(id, if was_killed { BRIEF_PATIENCE } else { PATIENCE }) {
            // The report says what matters more.
            Err(Error::TimedOut(_) | Error::Crashed(_) | Error::Ended) if was_killed => Ok(()),
            outcome => outcome,
        }
    }

    fn can_have_unwritten(&self) -> bool {
        self.profile.volumes.any_writable()
            && self.mounting == Mounting::Done
            && self.crash.is_none()
    }

    /// It cannot be cancelled, since that would lose data.
    fn flush(&mut self, id: u32, patience: Duration) -> Result<()> {
        self.operate("flush", |wire, _, _| {
            wire.request_as(id, &Request::Flush)?;
            match wait_for_reply(wire, id, &Handle::default(), patience)? {
                Ok(()) => Ok(()),
                Err(Failure::File { path, errno }) => Err(Error::Volume(format!(
                    "what was written to a mapping of {} has not reached the host: {}",
                    printable(path),
                    io::Error::from_raw_os_error(errno.into())
                ))),
                Err(other) => Err(super::spawn::refusal(other)),
            }
        })
    }
}

impl<L: Link + ?Sized> Session<L> {
    /// Fails unless the guest has its volumes. The first call waits for that.
    #[inline]
    pub(crate) fn ensure_mounted(&mut self) -> Result<()> {
        if self.mounting == Mounting::Asked {
            let reply = wait_for_reply(&mut self.wire, RESERVED_ID, &self.handle, PATIENCE)?;
            self.mounting = match reply {
                Ok(()) => Mounting::Done,
                Err(failure) => Mounting::Failed(self.explain(failure).to_string()),
            };
        }
        match &self.mounting {
            Mounting::Failed(reason) => Err(Error::Volume(reason.clone())),
            _ => Ok(()),
        }
    }

    fn explain(&self, failure: Failure) -> Error {
        let Failure::File { path, errno } = failure else {
            return Error::Volume(format!(
                "{:?} is a snapshot made by an older release, which cannot mount volumes; \
                 make it again, or copy the files in",
                self.profile.template
            ));
        };
        let mut volumes = self.profile.volumes.all().iter();
        let Some(volume) = volumes.find(|it| it.guest().as_os_str().as_bytes() == path) else {
            return Error::protocol("refused a volume that it was not given");
        };
        match errno.into() {
            libc::EISDIR => volume.failure("a folder is there; add the file's name to that path"),
            libc::ENOTDIR => volume.failure("a file is in the way"),
            errno => volume.failure(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn wait_for_reply<L: Link + ?Sized>(
    wire: &mut Wire<L>,
    id: u32,
    handle: &Handle,
    patience: Duration,
) -> Result<Reply> {
    wire.attend(id, handle, patience, |_, events| {
        events.into_iter().find_map(|event| match event {
            Event::Reply(reply) => Some(reply),
            _ => None,
        })
    })
}
