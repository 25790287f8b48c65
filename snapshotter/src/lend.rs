//! A snapshot as open files, for a process that may open none itself.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use crate::auto::Mapped;
use crate::flat::Nearest;
use crate::format::UnnamedCopies;
use crate::format::{Layer, Reader};
use crate::{Error, Result, Snapshot};

/// Stands for a path in messages.
const LENT: &str = "(lent)";

impl Snapshot {
    /// The most files that [`lend`](Self::lend) gives.
    pub const MAX_LENT: usize = crate::format::MAX_LINKS + 2;

    /// Its files, open only for reading, from which another process can [restore](Self::from_lent)
    /// it. With `maps`, a flat copy is among them: its own or its base's, checked or made now.
    pub fn lend(&self, maps: bool) -> Result<Vec<File>> {
        let reader = &self.reader;
        let copy = maps.then(|| match Mapped::trusted(reader, Nearest::to(reader))? {
            Some(mapped) => Ok(mapped.flat.file),
            None => self.flat_file(),
        });
        self.lend_with(copy.transpose()?)
    }

    /// The same, for a borrower that will call [`restore_shared`](Self::restore_shared).
    pub fn lend_shared(&self) -> Result<Vec<File>> {
        let copy = self.shared_parts()?.map(|(mapped, _)| mapped.flat.file);
        self.lend_with(Some(copy.map_or_else(|| self.flat_file(), Ok)?))
    }

    fn lend_with(&self, copy: Option<File>) -> Result<Vec<File>> {
        self.reader.layers.iter().map(|layer| &layer.file).chain(&copy).map(read_only).collect()
    }

    /// The snapshot whose files [`lend`](Self::lend) gave, in their order. It has no name.
    pub fn from_lent(files: Vec<File>) -> Result<Self> {
        let mut files = files.into_iter();
        let mut next = || {
            let missing = || Error::InvalidInput("a file of the lent snapshot is missing".into());
            Layer::from_file(files.next().ok_or_else(missing)?, LENT.as_ref())
        };
        let own = next()?;
        let links = own.manifest()?.links.iter().map(|link| match next()? {
            layer if layer.id().0 == link.id => Ok(Arc::new(layer)),
            _ => Err(Error::damaged(LENT.as_ref(), "a layer is not the one that it needs")),
        });
        let links = links.collect::<Result<_>>()?;
        let held =
            files.next().map_or(UnnamedCopies::new(None), |copy| UnnamedCopies::of(copy, own.id()));
        Reader::new(own, links, Some(held)).map(Self::new)
    }
}

/// A file that has just been made is open for writing, and a borrower must not be able to change
/// it. Without `/proc` there is no way to drop that right.
pub fn read_only(file: &File) -> Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .or_else(|_| file.try_clone())
        .map_err(Error::system("share a snapshot's files"))
}
