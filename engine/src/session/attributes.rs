//! The extended attributes of a guest's files.

use std::path::Path;

use abi::message::Request;
use thawbox_image::Attributes;

use super::spawn::resolve;
use super::{Session, Transfer};
use crate::Result;

/// What an attribute takes of the host's memory, beyond its bytes.
const OVERHEAD: usize = 128;

impl Session {
    /// Whether the guest can tell and [replace](Self::replace_attributes) extended attributes. One
    /// that the first release has stored cannot.
    pub fn knows_attributes(&mut self) -> Result<bool> {
        Ok(self.profile.has_own_kernel || self.takes_attributes(Transfer::default())?)
    }

    /// Gives a file `attributes`, in place of those that it has whose names begin with `prefix`. Says
    /// whether the guest [knows](Self::knows_attributes) how. A file in a volume can be given none.
    pub fn replace_attributes(
        &mut self,
        path: impl AsRef<Path>,
        prefix: &[u8],
        attributes: &Attributes,
    ) -> Result<bool> {
        let path = resolve(&self.profile.settings, Some(path.as_ref()))?;
        let (prefix, attributes) = (prefix.into(), Vec::from_iter(attributes.clone()));
        self.ask_if_known(
            "set attributes",
            &Request::ReplaceAttributes { path, prefix, attributes },
        )
    }
}

/// The bytes that they take on the host.
pub(super) fn memory_of(attributes: &Attributes) -> usize {
    attributes.iter().map(|(name, value)| OVERHEAD + name.len() + value.len()).sum()
}
