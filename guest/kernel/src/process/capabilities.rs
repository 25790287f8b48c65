//! Capabilities: the parts of root's power, and how they follow changes of user and program.

use super::Ids;
use crate::prelude::*;

/// Every capability that Linux 6.1 has.
const ALL: u64 = (2 << CAP_CHECKPOINT_RESTORE) - 1;

/// Sets of `CAP_` bits. The default is root's. No file grants any, and there is no ambient set.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    /// Set by `PR_SET_KEEPCAPS`: the permitted ones outlast the last id of root.
    pub are_kept: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { effective: ALL, permitted: ALL, inheritable: 0, bounding: ALL, are_kept: false }
    }
}

impl Capabilities {
    /// The bit of the capability with this number.
    pub fn bit(number: usize) -> Result<u64> {
        ensure(number <= CAP_CHECKPOINT_RESTORE as usize, EINVAL).map(|()| 1 << number)
    }

    /// As `capset`, with the effective, permitted and inheritable sets.
    pub fn set(&mut self, sets: [u64; 3]) -> Result {
        let [effective, permitted, inheritable] = sets.map(|set| set & ALL);
        let held = if self.effective & 1 << CAP_SETPCAP != 0 { ALL } else { self.permitted };
        let gained = effective & !permitted
            | permitted & !self.permitted
            | inheritable & !(self.inheritable | held & self.bounding);
        ensure(gained == 0, EPERM)?;
        *self = Self { effective, permitted, inheritable, ..*self };
        Ok(())
    }

    pub fn follow_user(&mut self, old: Ids, new: Ids) {
        let has_root = |ids: Ids| [ids.real, ids.effective, ids.saved].contains(&0);
        if has_root(old) && !has_root(new) && !self.are_kept {
            (self.effective, self.permitted) = (0, 0);
        }
        if (old.effective == 0) != (new.effective == 0) {
            self.effective = if new.effective == 0 { self.permitted } else { 0 };
        }
    }

    /// What `user` starts a new program with.
    pub fn after_exec(self, user: Ids, no_new_privileges: bool) -> Self {
        let due = if user.real == 0 || user.effective == 0 {
            self.bounding | self.inheritable
        } else {
            0
        };
        let permitted = due & if no_new_privileges { self.permitted } else { ALL };
        let effective = if user.effective == 0 { permitted } else { 0 };
        Self { effective, permitted, are_kept: false, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kept_capabilities_outlast_root_and_none_outlast_exec() {
        for are_kept in [false, true] {
            let mut held = Capabilities { are_kept, ..Capabilities::default() };
            held.follow_user(Ids::all(0), Ids::all(1000));
            assert_eq!(held.effective, 0);
            assert_eq!(held.set([1 << CAP_SETGID, 1 << CAP_SETGID, 0]).is_ok(), are_kept);
            assert_eq!(held.after_exec(Ids::all(1000), false).permitted, 0);
        }
    }
}
