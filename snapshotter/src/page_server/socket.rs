//! The listening socket, and its file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::{Error, Result};

pub struct Socket {
    /// It does not block.
    pub listener: UnixListener,
    path: PathBuf,
    identity: (u64, u64),
}

impl Socket {
    pub fn bind(path: &Path, mode: u32) -> Result<Self> {
        remove_stale(path).and_then(|()| listen(path, mode)).map_err(Error::file("listen at", path))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The name may have passed to another server.
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn listen(path: &Path, mode: u32) -> io::Result<Socket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    let socket = Socket { listener: socket.into(), path: path.into(), identity: identity(path)? };
    // Nobody can connect until it listens, so the permissions that it began with do not matter.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    net::listen(&socket.listener, libc::SOMAXCONN)?;
    Ok(socket)
}

/// Removes a socket at which nobody listens, and nothing else.
fn remove_stale(path: &Path) -> io::Result<()> {
    let Ok(status) = path.symlink_metadata() else { return Ok(()) };
    if !status.file_type().is_socket() {
        return Err(io::Error::other("it exists, and is not a socket"));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::other("another server is listening there")),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    path.symlink_metadata().map(|status| (status.dev(), status.ino()))
}
