//! An inode's mode, owner, links and times.

use core::num::NonZeroU32;

use crate::prelude::*;
use crate::process::{self, Credentials};
use crate::time::Timespec;

/// What `stat` reports, but for sizes.
#[derive(Clone, Copy)]
pub struct Metadata {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// A user to whom the inode is their own, whoever it belongs to for all others.
    pub co_owner: Option<NonZeroU32>,
    pub ownership: Ownership,
    pub links: u32,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

/// Who has the owner's rights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    /// The owner and the co-owner.
    Owner,
    /// Every user, since the owner is a user of the host's.
    Anyone,
    /// The same, and each is shown as the owner.
    Viewer,
}

impl Metadata {
    /// For a file of root's that was made at `time`.
    pub fn new(mode: u32, time: Timespec) -> Self {
        let links = if mode & S_IFMT == S_IFDIR { 2 } else { 1 };
        let [accessed, modified, changed] = [time; 3];
        let (co_owner, ownership) = (None, Ownership::Owner);
        Self { mode, uid: 0, gid: 0, co_owner, ownership, links, accessed, modified, changed }
    }

    /// For a file that the running process makes now.
    pub fn fresh(mode: u32) -> Self {
        let mut metadata = Self::new(mode, Timespec::now());
        if let Some(credentials) = process::current().map(|thread| thread.process.credentials()) {
            (metadata.uid, metadata.gid) =
                (credentials.user.for_files, credentials.group.for_files);
        }
        metadata
    }

    /// The owner, as a process with these credentials finds it.
    pub fn owner_for(&self, credentials: &Credentials) -> u32 {
        let user = credentials.user.for_files;
        let is_co_owner = self.co_owner.is_some_and(|uid| uid.get() == user);
        if is_co_owner || self.ownership != Ownership::Owner { user } else { self.uid }
    }

    /// The owner, as `stat` shows it to such a process.
    pub fn owner_shown_to(&self, viewer: &Credentials) -> u32 {
        let varies = self.co_owner.is_some() || self.ownership == Ownership::Viewer;
        if varies { self.owner_for(viewer) } else { self.uid }
    }
}
