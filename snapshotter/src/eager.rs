//! Restores by copying: the dearest restore, and the cheapest first touch of each page.

use crate::Result;
use crate::format::{Buffers, Reader};
use crate::mapping::Mapping;

pub fn restore(reader: &Reader) -> Result<Mapping> {
    let mut mapping = Mapping::anonymous(reader.manifest.pages)?;
    let mut buffers = Buffers::default();
    for chunk in reader.chunks()? {
        chunk.read_into(mapping.as_mut_slice(), &mut buffers)?;
    }
    Ok(mapping)
}
