//! The files that work alike on every file system.

use super::dev::Device;
use super::pipe::Fifo;
use crate::net::SocketName;
use crate::prelude::*;
use crate::vfs::InodeOps;

/// A FIFO, a socket's name or a device, by the `S_IFMT` bits of `mode`.
pub fn special(mode: u32, device: u32) -> Option<Box<dyn InodeOps>> {
    Some(match mode & S_IFMT {
        S_IFIFO => Box::new(Fifo::default()),
        S_IFSOCK => Box::new(SocketName::default()),
        S_IFCHR | S_IFBLK => Box::new(Device(device)),
        _ => return None,
    })
}
