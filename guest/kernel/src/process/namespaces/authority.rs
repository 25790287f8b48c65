//! What a process's user namespace means for its capabilities, and for the ids that it gives and sees.

use super::{IdKind, Namespace, Users};
use crate::prelude::*;
use crate::process::Credentials;
use crate::vfs::{Metadata, Ownership};

/// What stands for an id that a namespace does not have.
const OVERFLOW_ID: u32 = 65534;

impl Credentials {
    /// Whether it has a capability over what belongs to the user namespace `namespace`.
    pub fn can_in(&self, namespace: &Namespace, capability: u32) -> bool {
        let has_made = |it: &Namespace| {
            it.state::<Users>().is_some_and(|users| users.creator == self.user.effective)
                && it.owner() == self.namespace
        };
        self.has(capability) && namespace.is_within(&self.namespace)
            || namespace.ancestry().any(has_made)
    }

    /// Whether it has a capability over a file, whose owner and group its namespace must have.
    #[inline]
    pub fn can_over(&self, file: &Metadata, capability: u32) -> bool {
        self.has(capability) && (self.namespace.is_first() || self.knows_owners_of(file))
    }

    fn knows_owners_of(&self, file: &Metadata) -> bool {
        // The group of a file that has several owners is none of theirs.
        let is_shared = file.owner_for(self) != file.uid || file.ownership != Ownership::Owner;
        self.namespace.inner_id(IdKind::User, file.owner_for(self)).is_some()
            && (is_shared || self.namespace.inner_id(IdKind::Group, file.gid).is_some())
    }

    /// The kernel's id, as a program with these credentials is shown it.
    #[inline]
    pub fn id_shown(&self, kind: IdKind, id: u32) -> u32 {
        self.namespace.inner_id(kind, id).unwrap_or(OVERFLOW_ID)
    }

    /// The kernel's id for one that such a program has given.
    pub fn id_meant(&self, kind: IdKind, id: u32) -> Result<u32> {
        self.namespace.outer_id(kind, id).ok_or(EINVAL)
    }

    /// The same, or none for the -1 that leaves an id as it is.
    pub fn optional_id_meant(&self, kind: IdKind, id: u32) -> Result<Option<u32>> {
        (id != u32::MAX).then(|| self.id_meant(kind, id)).transpose()
    }

    /// Whether the kernel's `uid` is root to its namespace.
    #[inline]
    pub fn is_root(&self, uid: u32) -> bool {
        self.namespace.inner_id(IdKind::User, uid) == Some(0)
    }
}
