//! A process's namespaces: `ns`, `uid_map`, `gid_map` and `setgroups`.

use super::task::Id;
use crate::prelude::*;
use crate::process::namespaces::{Kind, NamespaceFile};
use crate::process::{self, Credentials, IdKind, Namespace};
use crate::vfs::synthetic::{Generator, Listing, Site, line};
use crate::vfs::{Inode, MagicLink};

/// An entry of a process's directory.
#[derive(Clone, Copy)]
pub enum Part {
    Links,
    Map(IdKind),
    Setgroups,
}

impl Part {
    pub fn inode(self, site: Site, id: Id) -> Option<Rc<Inode>> {
        let users = id.task().ok()?.process.namespace(Kind::User);
        Some(match self {
            Self::Links => site.directory(0o511, Links(id)),
            Self::Map(kind) => site.file(0o644, Map(users, kind)),
            Self::Setgroups => site.file(0o644, Setgroups(users)),
        })
    }
}

pub fn viewer() -> Rc<Credentials> {
    process::current().map(|thread| thread.process.credentials()).unwrap_or_default()
}

struct Links(Id);

impl Listing for Links {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let (id, &(kind, ..)) = (self.0, Kind::ALL.iter().find(|it| it.2.as_bytes() == name)?);
        let target = move || {
            let process = id.task().map_err(|_| ENOENT)?.process;
            ensure(viewer().may_inspect(&process.credentials()), EACCES)?;
            ensure(process.status().is_none() || kind == Kind::User, ENOENT)?;
            Ok(NamespaceFile { kind, namespace: process.namespace(kind) }.into_inode().into())
        };
        Some(site.inode(S_IFLNK | 0o777, MagicLink(target)))
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(Kind::ALL.iter().map(|it| it.2.into())).collect()
    }
}

struct Map(Namespace, IdKind);

impl Generator for Map {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(self.0.describe_map(self.1, &viewer().namespace).into())
    }

    fn write(&self, value: &[u8]) -> Result {
        self.0.set_map(self.1, value, &viewer())
    }
}

struct Setgroups(Namespace);

impl Generator for Setgroups {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(line(if self.0.allows_setgroups() { b"allow" } else { b"deny" }))
    }

    fn write(&self, value: &[u8]) -> Result {
        ensure(matches!(value, b"allow" | b"deny"), EINVAL)?;
        self.0.set_setgroups(value == b"allow", &viewer())
    }
}
