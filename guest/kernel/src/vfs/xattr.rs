//! Extended attributes.

use abi::archive::{Attribute, MAX_ATTRIBUTES};

use super::acl::{self, Acl};
use super::{Inode, PAGE, usage};
use crate::prelude::*;
use crate::process::{Credentials, Grant, IdKind};

impl Inode {
    pub fn attribute(&self, credentials: &Credentials, name: &[u8]) -> Result<Vec<u8>> {
        self.ensure_attribute_permitted(credentials, name, R_OK)?;
        let value = self.stored_attribute(name).ok_or(ENODATA)?;
        if matches!(name, acl::ACCESS | acl::DEFAULT) {
            let shown = |kind, id| Ok(credentials.namespace.inner_id(kind, id).unwrap_or(u32::MAX));
            let list = Acl::decode(&value)?.translated(&shown)?;
            return Ok(if name == acl::ACCESS {
                list.with_mode(self.metadata().mode)
            } else {
                list
            }
            .encode());
        } else if name != Grant::ATTRIBUTE {
            return Ok(value);
        }
        let grant = Grant::decode(&value)?;
        let is_above = credentials
            .namespace
            .ancestry()
            .any(|it| it.inner_id(IdKind::User, grant.root) == Some(0));
        let root =
            credentials.namespace.inner_id(IdKind::User, grant.root).or(is_above.then_some(0));
        Ok(Grant { root: root.ok_or(EOVERFLOW)?, ..grant }.encode())
    }

    /// The names of the extended attributes that are not hidden from this user, each ended by a zero.
    pub fn attribute_names(&self, credentials: &Credentials) -> Vec<u8> {
        let is_shown =
            |it: &Attribute| !it.0.starts_with(b"trusted.") || credentials.can(CAP_SYS_ADMIN);
        self.attributes()
            .into_iter()
            .filter(is_shown)
            .flat_map(|it| it.0.into_iter().chain([0]))
            .collect()
    }

    /// All the extended attributes, by name.
    pub fn attributes(&self) -> Vec<Attribute> {
        self.extras_if_any().map_or_else(Vec::new, |extras| extras.attributes.borrow().clone())
    }

    /// Sets or removes an extended attribute, under the `XATTR_` conditions in `flags`.
    pub fn set_attribute(
        &self,
        credentials: &Credentials,
        name: &[u8],
        mut value: Option<Vec<u8>>,
        flags: u32,
    ) -> Result {
        self.ensure_attribute_permitted(credentials, name, W_OK)?;
        if let Some(value) = &mut value {
            usage::find_room_in_ram(PAGE)?;
            if name == Grant::ATTRIBUTE {
                let grant = Grant::decode(value)?;
                *value = Grant { root: credentials.id_meant(IdKind::User, grant.root)?, ..grant }
                    .encode();
            }
        }
        ensure(value.as_ref().is_none_or(|value| self.has_room_for(name, value)), ENOSPC)?;
        if matches!(name, acl::ACCESS | acl::DEFAULT) {
            return self.set_acl(credentials, name, value.as_deref());
        }
        let exists = self.stored_attribute(name).is_some();
        ensure(!exists || flags & XATTR_CREATE == 0, EEXIST)?;
        ensure(exists || flags & XATTR_REPLACE == 0, ENODATA)?;
        self.store_attribute(name, value);
        self.change(|_| {});
        self.notify(IN_ATTRIB);
        Ok(())
    }

    /// Whether all the names could still be listed, and all the attributes be copied.
    fn has_room_for(&self, name: &[u8], value: &[u8]) -> bool {
        let attributes = self.extras_if_any().map(|extras| extras.attributes.borrow());
        let others = attributes
            .iter()
            .flat_map(|all| all.iter())
            .filter(|it| it.0 != name)
            .map(|it| (&it.0[..], &it.1[..]));
        let (names, all) =
            others.chain([(name, value)]).fold((0, 0), |(names, all), (name, value)| {
                (names + name.len() + 1, all + abi::archive::attribute_size(name, value))
            });
        names <= XATTR_LIST_MAX as usize && all <= MAX_ATTRIBUTES
    }

    /// The capabilities that it grants as a program.
    #[inline]
    pub fn grant(&self) -> Option<Grant> {
        Grant::decode(&self.stored_attribute(Grant::ATTRIBUTE)?).ok()
    }

    /// They do not survive a new content or a new owner.
    #[inline]
    pub(super) fn drop_grant(&self) {
        if self.extras_if_any().is_some() && !self.is_directory() {
            self.store_attribute(Grant::ATTRIBUTE, None);
        }
    }

    #[inline]
    pub(super) fn stored_attribute(&self, name: &[u8]) -> Option<Vec<u8>> {
        let attributes = self.extras_if_any()?.attributes.borrow();
        attributes.iter().find(|it| it.0 == name).map(|it| it.1.clone())
    }

    /// Sets or removes an extended attribute with no checks.
    pub fn store_attribute(&self, name: &[u8], value: Option<Vec<u8>>) {
        let mut attributes = self.extras().attributes.borrow_mut();
        attributes.retain(|it| it.0 != name);
        if let Some(value) = value {
            let place = attributes.partition_point(|it| *it.0 < *name);
            attributes.insert(place, (name.to_vec(), value));
        }
    }

    fn ensure_attribute_permitted(
        &self,
        credentials: &Credentials,
        name: &[u8],
        wanted: u32,
    ) -> Result {
        let (refusal, metadata) = (if wanted == W_OK { EPERM } else { ENODATA }, self.metadata());
        ensure((1..=XATTR_NAME_MAX as usize).contains(&name.len()), ERANGE)?;
        ensure(self.superblock.file_system.keeps_attributes(), EOPNOTSUPP)?;
        let (space, rest) =
            name.split_at(name.iter().position(|&byte| byte == b'.').ok_or(EOPNOTSUPP)?);
        match space {
            b"user" => {
                ensure(matches!(self.kind(), S_IFREG | S_IFDIR), refusal)?;
                let is_guarded =
                    wanted == W_OK && self.is_directory() && metadata.mode & S_ISVTX != 0;
                ensure(!is_guarded || self.is_owned_by(credentials), EPERM)?;
                self.ensure_permitted(credentials, wanted)?;
            }
            b"system" if matches!(name, acl::ACCESS | acl::DEFAULT) && self.kind() != S_IFLNK => {}
            b"security" if wanted == R_OK => {}
            b"security" if name == Grant::ATTRIBUTE => {
                ensure(credentials.can_over(&metadata, CAP_SETFCAP), EPERM)?
            }
            b"security" | b"trusted" => ensure(credentials.can(CAP_SYS_ADMIN), refusal)?,
            _ => return Err(EOPNOTSUPP),
        }
        ensure(rest != b".", EINVAL)
    }
}
