//! Who is at the other end of a Unix socket.

use crate::prelude::*;
use crate::process::{self, IdKind, Ids, Process};

/// `struct ucred`.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Identity {
    pid: u32,
    uid: u32,
    gid: u32,
}

impl Identity {
    /// The peer of a socket that has none.
    pub const NOBODY: Self = Self { pid: 0, uid: u32::MAX, gid: u32::MAX };

    /// The running process as the sender of a message.
    pub fn real() -> Self {
        Self::current(|ids| ids.real)
    }

    /// The running process as a party to a connection.
    pub fn effective() -> Self {
        Self::current(|ids| ids.effective)
    }

    /// Checks that `sender` may say that a message is from this identity.
    pub fn claimed_by(mut self, sender: &Process) -> Result<Self> {
        let credentials = sender.credentials();
        self.pid = sender.pid_meant(self.pid);
        self.uid = credentials.id_meant(IdKind::User, self.uid)?;
        self.gid = credentials.id_meant(IdKind::Group, self.gid)?;
        let holds = |ids: Ids, id| [ids.real, ids.effective, ids.saved].contains(&id);
        let is_true = self.pid == sender.pid
            && holds(credentials.user, self.uid)
            && holds(credentials.group, self.gid);
        ensure(is_true || credentials.can(CAP_SYS_ADMIN), EPERM)?;
        process::find(self.pid).map(|_| self).ok_or(ESRCH)
    }

    /// With the ids that the running process knows.
    pub fn shown(self) -> Self {
        let Some(thread) = process::current().filter(|_| self != Self::NOBODY) else { return self };
        let viewer = thread.process.credentials();
        let (uid, gid) =
            (viewer.id_shown(IdKind::User, self.uid), viewer.id_shown(IdKind::Group, self.gid));
        Self { pid: thread.process.pid_shown(self.pid), uid, gid }
    }

    fn current(choose: impl Fn(Ids) -> u32) -> Self {
        process::current().map_or_else(Self::default, |thread| {
            let credentials = thread.process.credentials();
            Self {
                pid: thread.process.pid,
                uid: choose(credentials.user),
                gid: choose(credentials.group),
            }
        })
    }
}
