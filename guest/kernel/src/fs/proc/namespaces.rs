//! A process's namespaces: `ns`, `uid_map`, `gid_map` and `setgroups`.

use super::task::Id;
use crate::prelude::*;
use crate::process::namespaces::{Kind, NamespaceFile};
use crate::process::{self, Credentials, IdKind, Namespace};
use crate::vfs::synthetic::{Generator, Leaf, Listing, Site, line, parse_number};
use crate::vfs::{Inode, MagicLink};

const FOR_CHILDREN: &str = "pid_for_children";

pub const MAX_USER_NAMESPACES: Leaf = Leaf::Guarded(
    || format!("{}\n", viewer().namespace.allowance().limit.get()).into(),
    |text| {
        ensure(viewer().has(CAP_SYS_RESOURCE), EACCES)?;
        parse_number::<u32>(text).map(|most| viewer().namespace.allowance().limit.set(most.into()))
    },
);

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
        let is_for_children = name == FOR_CHILDREN.as_bytes();
        let name = if is_for_children { b"pid" } else { name };
        let (id, &(kind, ..)) = (self.0, Kind::ALL.iter().find(|it| it.2.as_bytes() == name)?);
        let target = move || {
            let process = id.living()?;
            let namespace = if is_for_children {
                process.namespace_for_children(kind)
            } else {
                process.namespace(kind)
            };
            Ok(NamespaceFile { kind, namespace }.into_inode().into())
        };
        Some(site.inode(S_IFLNK | 0o777, MagicLink(target)))
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(Kind::ALL.iter().map(|it| it.2).chain([FOR_CHILDREN]).map(Vec::from)).collect()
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
