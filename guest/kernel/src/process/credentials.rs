//! Users and groups. They make programs behave as on Linux; the VM is the only real boundary.

use core::num::NonZeroU32;

use super::Capabilities;
use crate::prelude::*;

/// The three user ids of a process, or its three group ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

impl Ids {
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id }
    }

    /// As `setuid`.
    pub fn set(&mut self, id: u32, is_privileged: bool) -> Result {
        ensure(is_privileged || id == self.real || id == self.saved, EPERM)?;
        *self = if is_privileged { Self::all(id) } else { Self { effective: id, ..*self } };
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
        *self = Self { real, effective, saved };
        Ok(())
    }
}

/// Who a process is. The default is root, who may do anything.
#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub supplementary: Vec<u32>,
    pub capabilities: Capabilities,
    /// Set by `PR_SET_NO_NEW_PRIVS`: setuid and setgid bits are ignored from then on.
    pub no_new_privileges: bool,
    /// Who else owns the files and processes that it makes as root.
    pub co_owner: Option<NonZeroU32>,
}

impl Credentials {
    /// A user and group, with the capabilities that go with the user.
    pub fn new(user: Ids, group: Ids) -> Self {
        let capabilities = Capabilities::default().after_exec(user, false);
        Self { user, group, capabilities, ..Self::default() }
    }

    /// Whether the capability with this `CAP_` number is in effect.
    pub fn can(&self, capability: u32) -> bool {
        self.capabilities.effective & 1 << capability != 0
    }

    pub fn user_meant(&self, id: u32) -> Result<u32> {
        ensure(id != u32::MAX, EINVAL).map(|()| id)
    }

    pub fn group_meant(&self, id: u32) -> Result<u32> {
        ensure(id != u32::MAX, EINVAL).map(|()| id)
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        self.group.effective == gid || self.supplementary.contains(&gid)
    }

    /// Who else owns what the process makes now.
    pub fn shares_with(&self) -> Option<NonZeroU32> {
        self.co_owner.filter(|_| self.user.effective == 0)
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let is_theirs = |uid| {
            [target.user.real, target.user.saved].contains(&uid)
                || target.shares_with().is_some_and(|other| other.get() == uid)
        };
        self.can(CAP_KILL) || is_theirs(self.user.real) || is_theirs(self.user.effective)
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
