//! Namespaces: the parts of the system of which some processes have a copy of their own.
//!
//! The kernel keeps every id as the first namespaces have it, and translates where a program gives
//! or is given one. The first namespace of each kind is no object at all, so a sandbox that makes
//! none pays nothing.

mod authority;
mod file;
mod pids;
mod users;

use core::any::Any;
use core::cell::OnceCell;

pub use file::NamespaceFile;
pub use pids::pid_shown;
pub use users::{IdKind, Users};

use super::{Capabilities, Credentials, Process};
use crate::prelude::*;
use crate::system::{self, Names};
use crate::vfs::mount::Tree;
use crate::vfs::{Caller, VFS};

/// Every `CLONE_` flag that asks for a namespace, those that cannot be had too.
pub const FLAGS: u32 = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET;

/// How deep namespaces of users, or of processes, can be nested.
const MAX_DEPTH: u32 = 32;

frame::global! {
    static LAST_NUMBER: Cell<u64> = Cell::new(0xf000_0100);
}

/// What a namespace is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Mount,
    /// The host's name and its domain.
    Names,
    Ipc,
    Network,
    Pid,
    User,
}

impl Kind {
    /// The kinds that can be made. Each has its flag, its name in `/proc`, and the number of its first.
    pub const ALL: &[(Kind, u32, &str, u64)] = &[
        (Self::User, CLONE_NEWUSER, "user", 0xefff_fffd),
        (Self::Mount, CLONE_NEWNS, "mnt", 0xf000_0001),
        (Self::Names, CLONE_NEWUTS, "uts", 0xefff_fffe),
        (Self::Ipc, CLONE_NEWIPC, "ipc", 0xefff_ffff),
        (Self::Pid, CLONE_NEWPID, "pid", 0xefff_fffc),
        (Self::Network, CLONE_NEWNET, "net", 0xf000_0000),
    ];

    /// The kinds that these `CLONE_` flags ask for. One that cannot be had is refused as by a Linux
    /// that was built without it.
    fn among(flags: u32) -> Result<impl Iterator<Item = Kind>> {
        only_flags(flags & FLAGS, Self::ALL.iter().fold(0, |all, it| all | it.1))?;
        Ok(Self::ALL.iter().filter(move |it| flags & it.1 != 0).map(|it| it.0))
    }
}

/// A namespace of any kind. The default is the first of its kind.
#[derive(Clone, Default)]
pub struct Namespace(Option<Rc<Made>>);

struct Made {
    number: u64,
    /// The user namespace whose capabilities count here.
    owner: Namespace,
    /// For the kinds that nest, the one that it lies in, and how many lie around it.
    parent: Namespace,
    depth: u32,
    state: OnceCell<Rc<dyn Any>>,
}

impl PartialEq for Namespace {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl Namespace {
    fn new(owner: &Namespace, parent: &Namespace, state: Option<Rc<dyn Any>>) -> Result<Self> {
        ensure(parent.depth() < MAX_DEPTH, ENOSPC)?;
        LAST_NUMBER.update(|number| number + 1);
        Ok(Self(Some(Rc::new(Made {
            number: LAST_NUMBER.get(),
            owner: owner.clone(),
            parent: parent.clone(),
            depth: parent.depth() + 1,
            state: state.map_or_else(OnceCell::new, OnceCell::from),
        }))))
    }

    #[inline]
    pub fn is_first(&self) -> bool {
        self.0.is_none()
    }

    /// Zero for the first. A later one has a higher number.
    pub fn number(&self) -> u64 {
        self.0.as_ref().map_or(0, |made| made.number)
    }

    pub fn owner(&self) -> Namespace {
        self.0.as_ref().map(|made| made.owner.clone()).unwrap_or_default()
    }

    pub fn depth(&self) -> u32 {
        self.0.as_ref().map_or(0, |made| made.depth)
    }

    /// This one and those around it, the first of all last.
    pub fn ancestry(&self) -> impl Iterator<Item = &Namespace> {
        core::iter::successors(Some(self), |it| it.0.as_ref().map(|made| &made.parent))
    }

    /// Whether it is `other`, or is nested in that.
    pub fn is_within(&self, other: &Namespace) -> bool {
        self.ancestry().any(|it| it == other)
    }

    /// What a layer above this one keeps in it, unless it is the first. That is made on first use.
    #[inline]
    pub fn state_or_default<T: Any + Default>(&self) -> Option<Rc<T>> {
        self.0.as_ref()?.state.get_or_init(|| Rc::<T>::default()).clone().downcast().ok()
    }

    /// What it holds, unless it is the first.
    #[inline]
    fn state<T: Any>(&self) -> Option<Rc<T>> {
        self.0.as_ref()?.state.get()?.clone().downcast().ok()
    }
}

/// The namespaces of a process, by [`Kind`], but for that of its users, which is in its credentials.
/// That of processes is the one for its children.
#[derive(Clone, Default)]
pub struct Namespaces([Namespace; Kind::User as usize]);

/// All of a process that its namespaces decide, while it is being changed.
#[derive(Clone)]
pub struct Membership {
    pub(super) namespaces: Namespaces,
    pub(super) caller: Caller,
    /// Its own namespace of ids, which never changes.
    pids: Namespace,
}

impl Membership {
    pub(super) fn get(&self, kind: Kind) -> &Namespace {
        self.namespaces.0.get(kind as usize).unwrap_or(&self.caller.credentials.namespace)
    }

    fn mounts(&self) -> Rc<Tree> {
        self.get(Kind::Mount).state().unwrap_or_else(|| VFS.tree())
    }

    /// Moves to a new namespace of each kind that these `CLONE_` flags ask for.
    pub(super) fn renew(&mut self, flags: u32) -> Result {
        ensure(flags & CLONE_NEWUSER != 0 || self.caller.credentials.has(CAP_SYS_ADMIN), EPERM)?;
        for kind in Kind::among(flags)? {
            let credentials = self.caller.credentials.clone();
            let (owner, first) = (&credentials.namespace, &Namespace::default());
            let new = match kind {
                Kind::User => {
                    // Its root could get out of the directory that it is kept in.
                    ensure(self.caller.root.is(&self.mounts().root().topmost()), EPERM)?;
                    Namespace::new(owner, owner, Some(Rc::new(Users::made_by(&credentials)?)))
                }
                Kind::Mount => {
                    let (tree, Caller { root, start, .. }) = (self.mounts(), &mut self.caller);
                    Namespace::new(owner, first, Some(tree.copy(owner.depth(), [root, start])?))
                }
                Kind::Names => {
                    let names = Names::clone(&self.get(kind).names());
                    Namespace::new(owner, first, Some(Rc::new(names)))
                }
                Kind::Pid => {
                    ensure(*self.get(kind) == self.pids, EINVAL)?;
                    Namespace::new(owner, &self.pids, None)
                }
                Kind::Ipc | Kind::Network => Namespace::new(owner, first, None),
            };
            self.set(kind, new?);
        }
        Ok(())
    }

    /// Moves to a namespace that exists, as `setns` does.
    fn join(&mut self, kind: Kind, namespace: Namespace) -> Result {
        let credentials = &self.caller.credentials;
        if kind == Kind::User {
            ensure(namespace != credentials.namespace, EINVAL)?;
            ensure(credentials.can_in(&namespace, CAP_SYS_ADMIN), EPERM)?;
        } else {
            ensure(credentials.can_in(&namespace.owner(), CAP_SYS_ADMIN), EPERM)?;
            ensure(credentials.has(CAP_SYS_ADMIN), EPERM)?;
            ensure(kind != Kind::Mount || credentials.has(CAP_SYS_CHROOT), EPERM)?;
            ensure(kind != Kind::Pid || namespace.is_within(&self.pids), EINVAL)?;
        }
        self.set(kind, namespace);
        if kind == Kind::Mount {
            let root = self.mounts().root().topmost();
            (self.caller.start, self.caller.root) = (root.clone(), root);
        }
        Ok(())
    }

    fn set(&mut self, kind: Kind, namespace: Namespace) {
        match self.namespaces.0.get_mut(kind as usize) {
            Some(place) => *place = namespace,
            None => {
                let credentials: &mut Credentials = Rc::make_mut(&mut self.caller.credentials);
                (credentials.namespace, credentials.capabilities) =
                    (namespace, Capabilities::default());
            }
        }
    }
}

impl Namespace {
    fn names(&self) -> Rc<Names> {
        self.state().unwrap_or_else(|| system::NAMES.clone())
    }
}

impl Process {
    pub fn namespace(&self, kind: Kind) -> Namespace {
        if kind == Kind::Pid {
            self.pid_namespace.clone()
        } else {
            self.namespace_for_children(kind)
        }
    }

    pub fn namespace_for_children(&self, kind: Kind) -> Namespace {
        let own = self.namespaces.borrow().0.get(kind as usize).cloned();
        own.unwrap_or_else(|| self.credentials().namespace.clone())
    }

    /// Whether it has a capability in the user namespace that owns its namespace of this kind.
    pub fn can_for(&self, kind: Kind, capability: u32) -> bool {
        self.credentials().can_in(&self.namespace(kind).owner(), capability)
    }

    /// The mounts of its namespace.
    pub fn mounts(&self) -> Rc<Tree> {
        self.membership().mounts()
    }

    /// What `uname` calls the machine.
    pub fn machine_names(&self) -> Rc<Names> {
        self.namespace(Kind::Names).names()
    }

    pub(super) fn membership(&self) -> Membership {
        Membership {
            namespaces: self.namespaces.borrow().clone(),
            caller: self.caller.borrow().clone(),
            pids: self.pid_namespace.clone(),
        }
    }

    /// Moves to a new namespace of each kind that these `CLONE_` flags ask for, or to none.
    pub fn unshare_namespaces(&self, flags: u32) -> Result {
        self.change_membership(&|membership| membership.renew(flags))
    }

    pub fn join(&self, NamespaceFile { kind, namespace }: &NamespaceFile) -> Result {
        self.change_membership(&|membership| membership.join(*kind, namespace.clone()))
    }

    /// Moves to the namespaces of `other` that these `CLONE_` flags name, or to none.
    pub fn join_those_of(&self, other: &Process, flags: u32) -> Result {
        self.change_membership(&|membership| {
            Kind::among(flags)?.try_for_each(|kind| membership.join(kind, other.namespace(kind)))
        })
    }

    /// Namespaces belong to the process and not to the thread, so there must be just one of those.
    fn change_membership(&self, change: &dyn Fn(&mut Membership) -> Result) -> Result {
        ensure(self.threads.borrow().len() == 1, EINVAL)?;
        let mut membership = self.membership();
        change(&mut membership)?;
        // What is left behind may unmount things as it goes, which looks at the process.
        let left = (
            self.caller.replace(membership.caller),
            self.namespaces.replace(membership.namespaces),
        );
        drop(left);
        Ok(())
    }

    /// Lets go of its directories and namespaces as it ends, so that a zombie keeps no mount busy.
    pub(super) fn leave_namespaces(&self) {
        let (root, start) = (VFS.root(), VFS.root());
        let caller = Caller { root, start, ..self.caller.borrow().clone() };
        drop((self.caller.replace(caller), self.namespaces.take()));
        [&self.directory_sharers, &self.handler_sharers].into_iter().for_each(|it| it.leave());
    }
}
