//! Users and groups. They make programs behave as on Linux; the VM is the only real boundary.

use core::num::NonZeroU32;

use super::capabilities::Rootness;
use super::{Capabilities, Grant, IdKind, Namespace};
use crate::prelude::*;
use crate::vfs::Path;

/// The user ids of a process, or its group ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    /// The one that files go by. It follows the effective one, until `setfsuid` changes it.
    pub for_files: u32,
}

impl Ids {
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, for_files: id }
    }

    /// As `setuid`.
    pub fn set(&mut self, id: u32, is_privileged: bool) -> Result {
        ensure(is_privileged || id == self.real || id == self.saved, EPERM)?;
        *self = if is_privileged {
            Self::all(id)
        } else {
            Self { effective: id, for_files: id, ..*self }
        };
        Ok(())
    }

    /// As `setreuid`.
    pub fn set_two(
        &mut self,
        real: Option<u32>,
        effective: Option<u32>,
        is_privileged: bool,
    ) -> Result {
        ensure(
            is_privileged || real.is_none_or(|id| id == self.real || id == self.effective),
            EPERM,
        )?;
        let saves = real.is_some() || effective.is_some_and(|id| id != self.real);
        let saved = saves.then(|| effective.unwrap_or(self.effective));
        self.set_three([real, effective, saved], is_privileged)
    }

    /// As `setresuid`.
    pub fn set_three(&mut self, ids: [Option<u32>; 3], is_privileged: bool) -> Result {
        let held = [self.real, self.effective, self.saved];
        ensure(is_privileged || ids.iter().flatten().all(|id| held.contains(id)), EPERM)?;
        let [real, effective, saved] =
            core::array::from_fn(|index| ids[index].unwrap_or(held[index]));
        *self = Self { real, effective, saved, for_files: effective };
        Ok(())
    }

    /// As `setfsuid`.
    pub fn set_for_files(&mut self, id: u32, is_privileged: bool) -> Result {
        let is_held = [self.real, self.effective, self.saved, self.for_files].contains(&id);
        ensure(is_privileged || is_held, EPERM).map(|()| self.for_files = id)
    }
}

/// Who a process is. The default is root, who may do anything.
#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub supplementary: Vec<u32>,
    /// Where its capabilities count, and how it sees ids.
    pub namespace: Namespace,
    pub capabilities: Capabilities,
    /// Set by `PR_SET_NO_NEW_PRIVS`: setuid and setgid bits are ignored from then on.
    pub no_new_privileges: bool,
    /// Who else owns the files and processes that it makes as root.
    pub co_owner: Option<NonZeroU32>,
    pub session_ring: Option<Rc<super::keys::Key>>,
}

impl Credentials {
    /// A user and group, with the capabilities that go with the user.
    pub fn new(user: Ids, group: Ids) -> Self {
        let mut new = Self { user, group, ..Self::default() };
        new.capabilities.follow_user(Self::default().rootness(), new.rootness());
        new
    }

    /// Whether the capability with this `CAP_` number is in effect, over the whole sandbox.
    pub fn can(&self, capability: u32) -> bool {
        self.has(capability) && self.namespace.is_first()
    }

    /// The same, in its own user namespace.
    #[inline]
    pub fn has(&self, capability: u32) -> bool {
        self.capabilities.effective & 1 << capability != 0
    }

    pub fn ids(&self, kind: IdKind) -> Ids {
        if kind == IdKind::User { self.user } else { self.group }
    }

    /// Has `change` set its user ids or its group ids, and tells that whether any may be had.
    pub fn change_ids(
        &mut self,
        kind: IdKind,
        change: &dyn Fn(&mut Ids, bool) -> Result,
    ) -> Result {
        let old = self.rootness();
        match (kind, self.has(CAP_SETUID), self.has(CAP_SETGID)) {
            (IdKind::User, is_privileged, _) => change(&mut self.user, is_privileged),
            (IdKind::Group, _, is_privileged) => change(&mut self.group, is_privileged),
        }?;
        self.capabilities.follow_user(old, self.rootness());
        Ok(())
    }

    fn rootness(&self) -> Rootness {
        let Ids { real, effective, saved, for_files } = self.user;
        let [real, effective, saved, for_files] =
            [real, effective, saved, for_files].map(|id| self.is_root(id));
        Rootness { real, effective, saved, for_files }
    }

    /// Who the process is once it runs `program`.
    pub fn after_exec(&self, program: &Path) -> Result<Self> {
        let (mut new, metadata, mount) = (self.clone(), program.metadata(), &program.mount);
        let is_trusted = !mount.has(MS_NOSUID) && self.namespace.is_within(&mount.instance.owner);
        let gains_nothing = self.no_new_privileges
            || super::current().is_some_and(|it| it.has_unprivileged_tracer());
        let grants = |bits| {
            metadata.mode & bits == bits
                && is_trusted
                && !gains_nothing
                && self.namespace.inner_id(IdKind::User, metadata.uid).is_some()
                && self.namespace.inner_id(IdKind::Group, metadata.gid).is_some()
        };
        let user = if grants(S_ISUID) { metadata.uid } else { self.user.effective };
        let group = if grants(S_ISGID | S_IXGRP) { metadata.gid } else { self.group.effective };
        new.user = Ids { real: self.user.real, ..Ids::all(user) };
        new.group = Ids { real: self.group.real, ..Ids::all(group) };
        let counts = |grant: &Grant| {
            is_trusted
                && self
                    .namespace
                    .ancestry()
                    .any(|it| it.inner_id(IdKind::User, grant.root) == Some(0))
        };
        let limit = if gains_nothing { self.capabilities.permitted } else { u64::MAX };
        let grant = program.grant().filter(counts);
        new.capabilities =
            self.capabilities.after_exec(new.rootness(), grant, new.has_borrowed_ids(), limit)?;
        Ok(new)
    }

    fn has_borrowed_ids(&self) -> bool {
        self.user.real != self.user.effective || self.group.real != self.group.effective
    }

    /// Whether a program that starts with these has more power than its caller, and must distrust it.
    pub fn is_elevated(&self) -> bool {
        let Capabilities { permitted, ambient, .. } = self.capabilities;
        self.has_borrowed_ids() || permitted != ambient && !self.is_root(self.user.real)
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        self.group.for_files == gid || self.supplementary.contains(&gid)
    }

    /// Who else owns what the process makes now.
    pub fn shares_with(&self) -> Option<NonZeroU32> {
        self.co_owner.filter(|_| self.user.effective == 0)
    }

    /// Whether it may look into a process with the credentials `target`, or take its descriptors.
    pub fn may_inspect(&self, target: &Self) -> bool {
        let is_all = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        let is_equal = is_all(target.user, self.user.effective)
            && is_all(target.group, self.group.effective)
            && target.capabilities.permitted & !self.capabilities.permitted == 0;
        let is_shared = target.shares_with().is_some_and(|it| it.get() == self.user.effective);
        self.namespace == target.namespace && (is_equal || is_shared)
            || self.can_in(&target.namespace, CAP_SYS_PTRACE)
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let is_theirs = |uid| {
            [target.user.real, target.user.saved].contains(&uid)
                || target.shares_with().is_some_and(|other| other.get() == uid)
        };
        is_theirs(self.user.real)
            || is_theirs(self.user.effective)
            || self.can_in(&target.namespace, CAP_KILL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_saved_id_leads_back_to_root() {
        let mut ids = Ids::default();
        ids.set_three([None, Some(1000), None], true).unwrap();
        assert_eq!(ids.set(0, false), Ok(()));
        ids.set_two(Some(1000), Some(1000), true).unwrap();
        assert_eq!(ids, Ids::all(1000));
        assert_eq!(ids.set(0, false), Err(EPERM));
    }
}
