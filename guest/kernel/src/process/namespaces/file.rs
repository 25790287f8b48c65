//! The files of `/proc/PID/ns`, which stand for namespaces and keep them alive.

use super::{Kind, Namespace, Users};
use crate::prelude::*;
use crate::process::{IdKind, Thread};
use crate::time::Timespec;
use crate::vfs::{FileOps, Inode, InodeOps, Metadata, pseudo};

const NS_GET_USERNS: u32 = 0xb701;
const NS_GET_PARENT: u32 = 0xb702;
const NS_GET_NSTYPE: u32 = 0xb703;
const NS_GET_OWNER_UID: u32 = 0xb704;

/// Such a file's inode, and what it opens as.
#[derive(Clone)]
pub struct NamespaceFile {
    pub kind: Kind,
    pub namespace: Namespace,
}

impl NamespaceFile {
    /// Its `CLONE_` flag, its name, and the number of the first of its kind.
    fn traits(&self) -> (u32, &'static str, u64) {
        let found = Kind::ALL.iter().find(|it| it.0 == self.kind);
        found.map_or((0, "", 0), |&(_, flag, name, first)| (flag, name, first))
    }

    pub fn flag(&self) -> u32 {
        self.traits().0
    }

    pub fn into_inode(self) -> Rc<Inode> {
        let (_, name, first) = self.traits();
        let number = if self.namespace.is_first() { first } else { self.namespace.number() };
        let metadata = Metadata::new(S_IFREG | 0o444, Timespec::now());
        let inode = Inode::new(&pseudo::NAMESPACES, number, metadata, Box::new(self));
        inode.set_label(format!("{name}:[{number}]").as_bytes());
        inode
    }
}

impl InodeOps for NamespaceFile {
    fn open(&self, _: &Inode, flags: u32) -> Result<Box<dyn FileOps>> {
        ensure(flags & O_ACCMODE == O_RDONLY, EPERM)?;
        Ok(Box::new(self.clone()))
    }
}

impl FileOps for NamespaceFile {
    fn ioctl(&self, thread: &Thread, request: u32, argument: usize) -> Result<usize> {
        let (kind, relative) = match (request, self.kind) {
            (NS_GET_NSTYPE, _) => return Ok(self.flag() as usize),
            (NS_GET_OWNER_UID, Kind::User) => {
                let creator = self.namespace.state::<Users>().map_or(0, |users| users.creator);
                let shown = thread.process.credentials().id_shown(IdKind::User, creator);
                return thread.write(argument, &shown).map(|()| 0);
            }
            (NS_GET_PARENT | NS_GET_USERNS, Kind::User) | (NS_GET_PARENT, Kind::Pid) => {
                (self.kind, self.namespace.ancestry().nth(1).ok_or(EPERM)?.clone())
            }
            (NS_GET_USERNS, _) => (Kind::User, self.namespace.owner()),
            (NS_GET_PARENT | NS_GET_OWNER_UID, _) => return Err(EINVAL),
            _ => return Err(ENOTTY),
        };
        ensure(relative.is_within(&thread.process.namespace(kind)), EPERM)?;
        let file = Self { kind, namespace: relative }.into_inode().open(O_RDONLY)?;
        thread.install(file, O_CLOEXEC).map(|fd| fd as usize)
    }
}
