//! The names of Unix sockets: paths in the file system, and abstract ones that start with a zero.

use linux_raw_sys::net::{AF_UNIX, UNIX_PATH_MAX};

use super::Unix;
use crate::prelude::*;
use crate::vfs::{Caller, Follow, InodeOps, NewInode};

const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();

/// How many names the kernel can make up: they have five hexadecimal digits.
const AUTOMATIC_NAMES: u32 = 1 << 20;

/// The number of a network, and a type of socket. Each such pair has abstract names of its own.
pub type Space = (u64, u32);

frame::global! {
    static ABSTRACT: RefCell<BTreeMap<(Space, Vec<u8>), Weak<Unix>>> = RefCell::default();
    static LAST_AUTOMATIC: Cell<u32> = Cell::new(0);
}

/// What a socket is bound to.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Name {
    #[default]
    Unnamed,
    Path(Vec<u8>),
    Abstract(Vec<u8>),
}

impl Name {
    /// Reads a `struct sockaddr_un`.
    pub fn parse(address: &[u8]) -> Result<Self> {
        let name =
            address.strip_prefix(&FAMILY).filter(|name| name.len() <= UNIX_PATH_MAX as usize);
        Ok(match name.ok_or(EINVAL)? {
            [] => Self::Unnamed,
            [0, name @ ..] => Self::Abstract(name.to_vec()),
            path => Self::Path(path.iter().copied().take_while(|&byte| byte != 0).collect()),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Unnamed => FAMILY.to_vec(),
            Self::Path(path) => [&FAMILY[..], path, &[0]].concat(),
            Self::Abstract(name) => [&FAMILY[..], &[0], name].concat(),
        }
    }

    /// Makes the name lead to `socket`, and returns it. In place of no name, one is made up.
    pub fn claim(self, socket: &Weak<Unix>, space: Space) -> Result<Self> {
        match &self {
            Self::Unnamed => {
                let attempt = |_| {
                    LAST_AUTOMATIC.update(|last| (last + 1) % AUTOMATIC_NAMES);
                    Self::Abstract(format!("{:05x}", LAST_AUTOMATIC.get()).into())
                        .claim(socket, space)
                        .ok()
                };
                return (0..AUTOMATIC_NAMES).find_map(attempt).ok_or(ENOSPC);
            }
            Self::Path(path) => {
                let (caller, name) = (caller(), Box::new(SocketName(socket.clone())));
                let made =
                    caller.create(&caller.locate(path)?, S_IFSOCK | 0o777, NewInode::Special(name));
                made.map_err(|errno| if errno == EEXIST { EADDRINUSE } else { errno })?;
            }
            Self::Abstract(name) => {
                let key = (space, name.clone());
                ensure(!ABSTRACT.borrow().contains_key(&key), EADDRINUSE)?;
                ABSTRACT.borrow_mut().insert(key, socket.clone());
            }
        }
        Ok(self)
    }

    /// Frees an abstract name. A path stays until it is unlinked.
    pub fn release(&self, space: Space) {
        if let Self::Abstract(name) = self {
            ABSTRACT.borrow_mut().remove(&(space, name.clone()));
        }
    }

    /// The open socket of this name, which must be of the type of `space`.
    pub fn find(self, space: Space) -> Result<Rc<Unix>> {
        let socket = match self {
            Self::Unnamed => return Err(EINVAL),
            Self::Abstract(name) => ABSTRACT.borrow().get(&(space, name)).and_then(Weak::upgrade),
            Self::Path(path) => {
                let caller = caller();
                let inode = caller.resolve(&path, Follow::Yes)?;
                inode.ensure_permitted(&caller.credentials, W_OK)?;
                inode.downcast::<SocketName>().ok_or(ECONNREFUSED)?.0.upgrade()
            }
        };
        let socket = socket.filter(|socket| !socket.endpoint.is_closed()).ok_or(ECONNREFUSED)?;
        ensure(socket.endpoint.class.kind == space.1, EPROTOTYPE).map(|()| socket)
    }
}

/// The inode at a socket's path, and the socket that is bound to it, if any.
#[derive(Default)]
pub struct SocketName(Weak<Unix>);

impl InodeOps for SocketName {}

fn caller() -> Caller {
    crate::process::current().map_or_else(Caller::kernel, |thread| thread.caller())
}
