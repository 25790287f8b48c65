//! Access control lists: permissions for further users and groups, kept as extended attributes.
//!
//! The mode is the truth for the owner, for others, and for the mask, which it has in the group's place.
//! So `chmod` need not know of lists.

use super::Inode;
use crate::prelude::*;
use crate::process::{Credentials, IdKind};

pub const ACCESS: &[u8] = b"system.posix_acl_access";
/// What a directory hands down to the files that are made in it.
pub const DEFAULT: &[u8] = b"system.posix_acl_default";

const VERSION: u32 = 2;
const OWNER: u16 = 1;
const USER: u16 = 2;
const OWN_GROUP: u16 = 4;
const GROUP: u16 = 8;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    tag: u16,
    permissions: u16,
    id: u32,
}

/// A sound list, in the order of its tags.
pub struct Acl(Vec<Entry>);

impl Acl {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let body = bytes.strip_prefix(VERSION.as_bytes()).ok_or(EINVAL)?;
        let entries = body
            .chunks(size_of::<Entry>())
            .map(|it| Entry::read_from_bytes(it).map_err(|_| EINVAL));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let count = |tags: u16| entries.iter().filter(|it| it.tag & tags != 0).count();
        let is_sound = entries
            .iter()
            .all(|it| it.tag.is_power_of_two() && it.tag <= OTHERS && it.permissions <= 7)
            && entries.is_sorted_by_key(|it| it.tag)
            && [OWNER, OWN_GROUP, OTHERS].map(count) == [1; 3]
            && (count(USER | GROUP).min(1)..=1).contains(&count(MASK));
        ensure(is_sound, EINVAL).map(|()| Self(entries))
    }

    pub fn encode(&self) -> Vec<u8> {
        [VERSION.as_bytes(), self.0.as_bytes()].concat()
    }

    /// With the ids that `translate` makes of its own.
    pub fn translated(mut self, translate: &dyn Fn(IdKind, u32) -> Result<u32>) -> Result<Self> {
        for entry in &mut self.0 {
            entry.id = match entry.tag {
                USER => translate(IdKind::User, entry.id)?,
                GROUP => translate(IdKind::Group, entry.id)?,
                _ => u32::MAX,
            };
        }
        Ok(self)
    }

    /// Whether it says more than a mode can.
    pub fn is_extended(&self) -> bool {
        self.0.len() > 3
    }

    /// The places of the entries that a mode stands for, each with the shift of its bits there.
    fn places_in_mode(&self) -> [(usize, u32); 3] {
        [(0, 6), (self.0.len() - 2, 3), (self.0.len() - 1, 0)]
    }

    pub fn mode(&self) -> u32 {
        self.places_in_mode()
            .iter()
            .map(|&(at, shift)| u32::from(self.0[at].permissions) << shift)
            .sum()
    }

    pub fn with_mode(mut self, mode: u32) -> Self {
        for (at, shift) in self.places_in_mode() {
            self.0[at].permissions = (mode >> shift & 7) as u16;
        }
        self
    }

    /// Whether it allows `wanted` to someone who is not the owner of a file with this `mode` and `gid`.
    pub(super) fn allows(
        &self,
        credentials: &Credentials,
        wanted: u32,
        mode: u32,
        gid: u32,
    ) -> bool {
        let grants = |it: &Entry| wanted & !(u32::from(it.permissions) & mode >> 3) == 0;
        let is_in = |it: &&Entry| {
            it.tag == OWN_GROUP && credentials.is_in_group(gid)
                || it.tag == GROUP && credentials.is_in_group(it.id)
        };
        let mut groups = self.0.iter().filter(is_in).peekable();
        match self.0.iter().find(|it| it.tag == USER && it.id == credentials.user.for_files) {
            Some(own) => grants(own),
            None if groups.peek().is_some() => groups.any(grants),
            None => wanted & !mode == 0,
        }
    }
}

impl Inode {
    /// Its list of this name.
    #[inline]
    pub(super) fn acl(&self, name: &[u8]) -> Option<Acl> {
        Acl::decode(&self.stored_attribute(name)?).ok()
    }

    /// Gives a new file what its directory hands down.
    pub(super) fn inherit_acl(&self, parent: &Inode) {
        if let Some(acl) = parent.acl(DEFAULT).filter(|_| self.kind() != S_IFLNK) {
            self.store_attribute(DEFAULT, self.is_directory().then(|| acl.encode()));
            self.store_attribute(ACCESS, acl.is_extended().then(|| acl.encode()));
        }
    }

    /// Sets one of its lists, or removes it.
    pub(super) fn set_acl(
        &self,
        credentials: &Credentials,
        name: &[u8],
        bytes: Option<&[u8]>,
    ) -> Result {
        // A list with no entries is none.
        let acl =
            bytes.filter(|it| it.len() > size_of_val(&VERSION)).map(Acl::decode).transpose()?;
        let mut acl =
            acl.map(|it| it.translated(&|kind, id| credentials.id_meant(kind, id))).transpose()?;
        ensure(name == ACCESS || self.is_directory() || acl.is_none(), EACCES)?;
        ensure(self.is_owned_by(credentials), EPERM)?;
        if let Some(mode) = acl.as_ref().filter(|_| name == ACCESS).map(Acl::mode) {
            self.set_mode(credentials, self.metadata().mode & !0o777 | mode)?;
            acl.take_if(|acl| !acl.is_extended());
        }
        if acl.is_some() || self.acl(name).is_some() {
            self.store_attribute(name, acl.as_ref().map(Acl::encode));
            self.change(|_| {});
        }
        Ok(())
    }
}
