//! What a worker's jail must allow. It enters that before it hears of any VM, so this comes in its
//! environment or its first notice, and only VMs that need the same share a worker.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

use rustix::net::SendFlags;
use thawbox_volumes::Root;

use super::protocol::{Notice, receive_notice, send_notice};
use crate::confine::Confinement;
use crate::volume::Granted;
use crate::{Error, RestoreMode, Result};

const MODE: &str = "THAWBOX_WORKER_RESTORE";
const DISKS: &str = "THAWBOX_WORKER_DISKS";
/// Set if the first notice brings volumes. A path might lead elsewhere by the time that it is opened.
const HAS_VOLUMES: &str = "THAWBOX_WORKER_VOLUMES";

#[derive(Clone, Default, PartialEq)]
pub struct Reach {
    /// The lazy mode of its restores, or else `Auto`.
    pub mode: RestoreMode,
    /// Where its guests' disks are made.
    pub disks: Option<Arc<Path>>,
    /// What each of its guests has mounted.
    pub volumes: Vec<Granted>,
}

impl Reach {
    pub fn pass_to(&self, worker: &mut Command) {
        worker.env(MODE, self.mode.name()).envs(self.disks.as_deref().map(|path| (DISKS, path)));
        worker.envs(self.volumes.first().map(|_| (HAS_VOLUMES, "1")));
    }

    pub fn send_volumes(&self, notices: &OwnedFd) -> io::Result<()> {
        if self.volumes.is_empty() {
            return Ok(());
        }
        let (mut terms, mut files) = (Vec::new(), Vec::new());
        for Granted { root, limit, allowance } in &self.volumes {
            terms.push((root.mode(), *limit, allowance.is_some()));
            files.push(root.as_fd());
            files.extend(allowance.as_ref().map(AsFd::as_fd));
        }
        send_notice(notices, &Notice::Volumes(terms), &files, SendFlags::empty())
    }

    /// Takes the volumes that this process is sent, if it is to have any.
    pub fn receive_volumes(&mut self) -> Result<()> {
        let no_room = || io::Error::from_raw_os_error(libc::EMFILE);
        let receive = || match receive_notice(io::stdin())? {
            Some((Notice::Volumes(terms), files)) => {
                let mut files = files.into_iter();
                let mut next = || files.next().ok_or_else(no_room);
                let grant = |(mode, limit, has_allowance)| {
                    let root = Arc::new(Root::from_fd(next()?, mode)?);
                    let allowance =
                        if has_allowance { Some(Arc::new(next()?.into())) } else { None };
                    Ok(Granted { root, limit, allowance })
                };
                terms.into_iter().map(grant).collect()
            }
            _ => Err(no_room()),
        };
        if env::var_os(HAS_VOLUMES).is_some() {
            self.volumes = receive().map_err(Error::system("take the volumes"))?;
        }
        Ok(())
    }

    /// What this process has been passed.
    pub fn from_env() -> Self {
        Self {
            mode: env::var(MODE).ok().and_then(|name| name.parse().ok()).unwrap_or_default(),
            disks: env::var_os(DISKS).map(|path| Path::new(&path).into()),
            volumes: Vec::new(),
        }
    }

    pub fn allow_in(&self, jail: &mut Confinement) {
        jail.allow_mode(self.mode);
        jail.allow_disks(self.disks.as_deref());
        jail.allow_volumes(&self.volumes);
    }
}
