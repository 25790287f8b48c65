//! Capabilities: the parts of root's power, and how they follow changes of user and program.

use crate::prelude::*;

/// Every capability that Linux 6.1 has.
const ALL: u64 = (2 << CAP_CHECKPOINT_RESTORE) - 1;
/// Those that go with root's id for files.
const FOR_FILES: u64 = 1 << CAP_CHOWN
    | 1 << CAP_DAC_OVERRIDE
    | 1 << CAP_DAC_READ_SEARCH
    | 1 << CAP_FOWNER
    | 1 << CAP_FSETID
    | 1 << CAP_LINUX_IMMUTABLE
    | 1 << CAP_MKNOD
    | 1 << CAP_MAC_OVERRIDE;

/// Root gains nothing by running a program.
pub const NO_ROOT: u8 = 1 << 0;
/// Capabilities do not follow changes of user.
pub const NO_FIXUP: u8 = 1 << 2;
/// The permitted ones outlast the last id of root.
pub const KEEP: u8 = 1 << 4;
const NO_AMBIENT_RAISE: u8 = 1 << 6;
/// Each of the secure bits above is locked by the next higher.
const LOCKS: u8 = 0xaa;

/// Sets of `CAP_` bits. The default is root's.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    /// Those that an ordinary program gets too.
    pub ambient: u64,
    pub secure_bits: u8,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            effective: ALL,
            permitted: ALL,
            inheritable: 0,
            bounding: ALL,
            ambient: 0,
            secure_bits: 0,
        }
    }
}

/// What a program's `security.capability` attribute grants.
#[derive(Clone, Copy)]
pub struct Grant {
    pub permitted: u64,
    pub inheritable: u64,
    pub is_effective: bool,
    /// It counts only in the namespaces of which this user is root.
    pub root: u32,
}

impl Grant {
    pub const ATTRIBUTE: &[u8] = b"security.capability";

    /// Reads the second or the third version of the attribute.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (words, rest) = <[u32; 5]>::read_from_prefix(bytes).map_err(|_| EINVAL)?;
        let root = match (words[0] & !VFS_CAP_FLAGS_EFFECTIVE, u32::read_from_bytes(rest)) {
            (VFS_CAP_REVISION_2, _) if rest.is_empty() => 0,
            (VFS_CAP_REVISION_3, Ok(root)) => root,
            _ => return Err(EINVAL),
        };
        let set = |low: usize| (u64::from(words[low]) | u64::from(words[low + 2]) << 32) & ALL;
        let is_effective = words[0] & VFS_CAP_FLAGS_EFFECTIVE != 0;
        Ok(Self { permitted: set(1), inheritable: set(2), is_effective, root })
    }

    pub fn encode(&self) -> Vec<u8> {
        let version = if self.root == 0 { VFS_CAP_REVISION_2 } else { VFS_CAP_REVISION_3 };
        let halves =
            [0, 32].map(|shift| [self.permitted, self.inheritable].map(|it| (it >> shift) as u32));
        let root = if self.root == 0 { &[] } else { self.root.as_bytes() };
        [(version | u32::from(self.is_effective)).as_bytes(), halves.as_bytes(), root].concat()
    }
}

/// Which of a process's user ids are root's.
#[derive(Clone, Copy)]
pub struct Rootness {
    pub real: bool,
    pub effective: bool,
    pub saved: bool,
    pub for_files: bool,
}

impl Capabilities {
    /// The bit of the capability with this number.
    pub fn bit(number: usize) -> Result<u64> {
        ensure(number <= CAP_CHECKPOINT_RESTORE as usize, EINVAL).map(|()| 1 << number)
    }

    pub fn is_secured(&self, bit: u8) -> bool {
        self.secure_bits & bit != 0
    }

    /// As `capset`, with the effective, permitted and inheritable sets.
    pub fn set(&mut self, sets: [u64; 3]) -> Result {
        let [effective, permitted, inheritable] = sets.map(|set| set & ALL);
        let held = if self.effective & 1 << CAP_SETPCAP != 0 { ALL } else { self.permitted };
        let gained = effective & !permitted
            | permitted & !self.permitted
            | inheritable & !(self.inheritable | held & self.bounding);
        ensure(gained == 0, EPERM)?;
        let ambient = self.ambient & permitted & inheritable;
        *self = Self { effective, permitted, inheritable, ambient, ..*self };
        Ok(())
    }

    pub fn raise_ambient(&mut self, bit: u64) -> Result {
        let is_held = self.permitted & self.inheritable & bit != 0;
        ensure(is_held && !self.is_secured(NO_AMBIENT_RAISE), EPERM).map(|()| self.ambient |= bit)
    }

    /// Fails if a bit that is locked would change, or if a lock would be lifted.
    pub fn set_secure_bits(&mut self, bits: u8) -> Result {
        let locks = self.secure_bits & LOCKS;
        ensure((self.secure_bits ^ bits) & (locks | locks >> 1) == 0, EPERM)?;
        self.secure_bits = bits;
        Ok(())
    }

    pub fn follow_user(&mut self, old: Rootness, new: Rootness) {
        let has_root = |it: Rootness| it.real || it.effective || it.saved;
        if self.is_secured(NO_FIXUP) {
            return;
        } else if has_root(old) && !has_root(new) {
            self.ambient = 0;
            if !self.is_secured(KEEP) {
                (self.effective, self.permitted) = (0, 0);
            }
        }
        let moved = match (old.effective != new.effective, old.for_files != new.for_files) {
            (true, _) => ALL,
            (false, true) => FOR_FILES,
            (false, false) => return,
        };
        let is_root = if moved == ALL { new.effective } else { new.for_files };
        self.effective = self.effective & !moved | if is_root { self.permitted & moved } else { 0 };
    }

    /// What a program starts with, if it has this `grant` and runs as `user`. Only what it has of the
    /// capabilities in `limit` is new to it.
    pub fn after_exec(
        self,
        user: Rootness,
        grant: Option<Grant>,
        changes_ids: bool,
        limit: u64,
    ) -> Result<Self> {
        let mut is_effective = grant.is_some_and(|it| it.is_effective);
        let mut due =
            grant.map_or(0, |it| it.permitted & self.bounding | it.inheritable & self.inheritable);
        // Such a program does not expect to lack any.
        ensure(grant.is_none_or(|it| !is_effective || it.permitted & !due == 0), EPERM)?;
        let is_roots = user.real || user.effective && grant.is_none();
        if is_roots && !self.is_secured(NO_ROOT) {
            due = self.bounding | self.inheritable;
            is_effective |= user.effective;
        }
        let ambient = if changes_ids || grant.is_some() { 0 } else { self.ambient };
        let permitted = due & limit | ambient;
        let effective = if is_effective { permitted } else { ambient };
        Ok(Self { effective, permitted, ambient, secure_bits: self.secure_bits & !KEEP, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(is_root: bool) -> Rootness {
        Rootness { real: is_root, effective: is_root, saved: is_root, for_files: is_root }
    }

    #[test]
    fn only_kept_capabilities_outlast_root_and_none_outlast_exec() {
        for secure_bits in [0, KEEP] {
            let mut held = Capabilities { secure_bits, ..Capabilities::default() };
            held.follow_user(all(true), all(false));
            assert_eq!(held.effective, 0);
            assert_eq!(
                held.set([1 << CAP_SETGID, 1 << CAP_SETGID, 0]).is_ok(),
                secure_bits == KEEP
            );
            assert_eq!(held.after_exec(all(false), None, false, ALL).unwrap().permitted, 0);
        }
    }
}
