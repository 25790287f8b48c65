//! Making, moving and removing names.

use std::os::fd::OwnedFd;

use abi::volume::{Answer, Attributes, FileId};
use rustix::fs::{self, AtFlags, FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::attributes::{file_mode, folder_mode, is_privileged, kind};
use crate::repository::is_mark;
use crate::server::Call;
use crate::{Result, ensure, links};

impl Call<'_> {
    pub fn make_file(&mut self, permissions: u16) -> Result<Attributes> {
        let (_turn, place) = (self.turn_for(self.path)?, self.root.locate_to_add(self.path)?);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let make = || fs::openat(&place, place.name, flags, file_mode(permissions));
        let (file, _) = self.quota.add_name(&place, make)?;
        let attributes = self.root.describe(&file)?;
        self.files.get_or_open((self.volume, attributes.id), true, || Ok(file)).and(Ok(attributes))
    }

    pub fn make_folder(&mut self, permissions: u16) -> Result<Attributes> {
        let (_turn, place) = (self.turn_for(self.path)?, self.root.locate_to_add(self.path)?);
        let make = || fs::mkdirat(&place, place.name, folder_mode(permissions));
        Ok(self.quota.add_name(&place, make)?.1)
    }

    pub fn make_link(&mut self, target: &[u8]) -> Result<Attributes> {
        let (_turn, place) = (self.root.take_turn()?, self.root.locate_to_add(self.path)?);
        ensure(links::is_harmless(self.path, target), Errno::XDEV)?;
        Ok(self.quota.add_name(&place, || fs::symlinkat(target, &place, place.name))?.1)
    }

    /// Both paths must be changeable, or a further name would open a repository's file to writes.
    pub fn link(&mut self, id: FileId, to: &[u8]) -> Result<Answer> {
        let _turn = self.root.take_turn()?;
        let (old, new) = (self.root.locate_to_change(self.path)?, self.root.locate_to_add(to)?);
        let before = old.describe()?;
        ensure(before.id == id, Errno::STALE)?;
        ensure(kind(&before) == FileType::RegularFile && !is_privileged(&before), Errno::PERM)?;
        let make = || fs::linkat(&old, old.name, &new, new.name, AtFlags::empty());
        let ((), attributes) = self.quota.add_name(&new, make)?;
        Ok(Answer { attributes, former: before.version, ..Answer::default() })
    }

    pub fn rename(&mut self, to: &[u8], replaces: bool, exchanges: bool) -> Result<Answer> {
        let _turn = self.root.take_turn()?;
        let (old, new) = (self.root.locate_to_change(self.path)?, self.root.locate_to_add(to)?);
        let (moved, displaced) = (old.describe()?, new.describe().ok());
        links::ensure_movable(self.root, self.path, to)?;
        let mut rename = |flags| {
            self.quota
                .grow_folder(&new, || fs::renameat_with(&old, old.name, &new, new.name, flags))
        };
        if exchanges {
            links::ensure_movable(self.root, to, self.path)?;
            rename(RenameFlags::EXCHANGE)?;
        } else if replaces {
            rename(RenameFlags::empty())?;
            displaced.filter(|it| it.id != moved.id).inspect(|it| self.forget(it));
        } else {
            match rename(RenameFlags::NOREPLACE) {
                // NFS has no such flag.
                Err(Errno::INVAL) if displaced.is_none() => rename(RenameFlags::empty()),
                renamed => renamed,
            }?;
        }
        // It has been done, whatever has become of the name since.
        let attributes = new.describe().ok().filter(|it| it.id == moved.id).unwrap_or(moved);
        Ok(Answer { attributes, former: moved.version, ..Answer::default() })
    }

    pub fn remove(&mut self, is_folder: bool) -> Result {
        let place = self.root.locate_to_change(self.path)?;
        let removed = place.describe()?;
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        fs::unlinkat(&place, place.name, flags).map(|()| self.forget(&removed))
    }

    /// Few new files and folders need a turn, so guests make the rest side by side.
    fn turn_for(&self, path: &[u8]) -> Result<Option<OwnedFd>> {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        is_mark(name).then(|| self.root.take_turn()).transpose()
    }

    /// A file's room counts as free again, so no descriptor may keep it.
    fn forget(&mut self, removed: &Attributes) {
        self.quota.count_removal(removed);
        if removed.links == 1 {
            self.files.close((self.volume, removed.id));
        }
    }
}
