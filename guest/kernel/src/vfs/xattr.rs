//! Extended attributes.

use super::{Inode, PAGE, usage};
use crate::prelude::*;
use crate::process::Credentials;

impl Inode {
    pub fn attribute(&self, credentials: &Credentials, name: &[u8]) -> Result<Vec<u8>> {
        self.ensure_attribute_permitted(credentials, name, R_OK)?;
        self.extras_if_any()
            .and_then(|extras| extras.attributes.borrow().get(name).cloned())
            .ok_or(ENODATA)
    }

    /// The names of the extended attributes, each ended by a zero.
    pub fn attribute_names(&self) -> Vec<u8> {
        let Some(extras) = self.extras_if_any() else { return Vec::new() };
        extras.attributes.borrow().keys().flat_map(|name| name.iter().copied().chain([0])).collect()
    }

    /// Sets or removes an extended attribute, under the `XATTR_` conditions in `flags`.
    pub fn set_attribute(
        &self,
        credentials: &Credentials,
        name: &[u8],
        value: Option<Vec<u8>>,
        flags: u32,
    ) -> Result {
        self.ensure_attribute_permitted(credentials, name, W_OK)?;
        if value.is_some() {
            usage::find_room_in_ram(PAGE)?;
        }
        let mut attributes = self.extras().attributes.borrow_mut();
        let exists = attributes.contains_key(name);
        ensure(!exists || flags & XATTR_CREATE == 0, EEXIST)?;
        ensure(exists || flags & XATTR_REPLACE == 0, ENODATA)?;
        match value {
            Some(value) => attributes.insert(name.to_vec(), value),
            None => attributes.remove(name),
        };
        self.change(|_| {});
        self.notify(IN_ATTRIB);
        Ok(())
    }

    fn ensure_attribute_permitted(
        &self,
        credentials: &Credentials,
        name: &[u8],
        wanted: u32,
    ) -> Result {
        let refusal = if wanted == W_OK { EPERM } else { ENODATA };
        ensure((1..=XATTR_NAME_MAX as usize).contains(&name.len()), ERANGE)?;
        ensure(self.superblock.file_system.keeps_attributes(), EOPNOTSUPP)?;
        if name.starts_with(b"user.") {
            ensure(matches!(self.kind(), S_IFREG | S_IFDIR), refusal)?;
            return self.ensure_permitted(credentials, wanted);
        }
        ensure(name.starts_with(b"trusted.") || name.starts_with(b"security."), EOPNOTSUPP)?;
        ensure(credentials.can(CAP_SYS_ADMIN), refusal)
    }
}
