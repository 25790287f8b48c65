//! What workers and their owner say to each other.
//!
//! A worker's standard input is a packet socket for [`Notice`]s, which have no answer. Each VM has
//! a stream socket of its own, on which a [`Launch`] and then each [`Order`] is answered before the
//! next is sent.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use abi::message::{self, MAX_REQUEST};
use abi::packet::Header;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thawbox_snapshotter::{Error as SnapshotError, Snapshot};
use thawbox_vm::{
    Checkpoint, Counters, DiskRation, MAX_LAYERS, Medium, Packet, RestorePlan, Shape, Usage,
};

use crate::{Error, Restore, VolumeMode};

const MAX_NOTICE: usize = 1024;
const MAX_DESCRIPTORS: usize = 1 + MAX_LAYERS + 2 * Snapshot::MAX_LENT;
const _: () = assert!(2 * abi::volume::MAX_VOLUMES <= MAX_DESCRIPTORS);
/// More than the packets that can be queued for a guest.
const MAX_FRAME: usize = 8 * MAX_REQUEST;

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// Comes with the VM's socket, and so many files: the image's layers, then those of the disk,
    /// then those of the memory.
    Start {
        /// It stands first, so that any release can tell that it has met another.
        release: String,
        vm: u64,
        files: usize,
    },
    Wake {
        vm: u64,
    },
    /// Each volume's mode and limit, and whether it has an allowance. They come with its descriptor,
    /// and then the allowance's. A worker that is to have any gets this first.
    Volumes(Vec<(VolumeMode, Option<u64>, bool)>),
}

/// The VM that is wanted.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub shapes: Vec<Shape>,
    pub source: Source,
    /// Its limits, in bytes.
    pub memory: u64,
    pub disk: u64,
    /// How many files the snapshot of its disk has.
    pub disk_files: usize,
}

/// Where a VM's memory comes from. VMs with the same `key` share one mapping of their files.
#[derive(Serialize, Deserialize)]
pub enum Source {
    Boot,
    /// A flat copy, to which the VM can be rewound.
    Baseline {
        key: u64,
        len: usize,
        state: Vec<u8>,
    },
    /// A snapshot that is [lent](Snapshot::lend).
    Snapshot {
        key: u64,
        plan: RestorePlan,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Exchange {
        packets: Vec<SentPacket>,
        patience: Option<Duration>,
        disk: Option<DiskRation>,
        cpus: u32,
    },
    Rewind,
    Freeze,
    ReadPages(Medium, Vec<u32>),
    TrackChanges,
    Usage,
    Counters,
}

/// How a VM stands after an order.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub packets: Vec<SentPacket>,
    pub backlog: usize,
    pub cpu_time: Duration,
    pub idle_time: Duration,
    pub memory_extent: u64,
    pub memory_used: u64,
    pub ram_addresses: [Range<usize>; 2],
    pub files_size: u64,
    pub disk_used: u64,
    pub disk_wanted: Option<u64>,
    pub is_idle: bool,
    pub is_rewound: bool,
    pub restore: Restore,
    pub checkpoint: Checkpoint,
    pub usage: Usage,
    pub counters: Option<Counters>,
    /// For each page that was asked for. Most are fresh RAM. The others follow the answer, as they
    /// are: encoding so many bytes would take longer than sending them.
    pub is_zero: Vec<bool>,
}

pub type Answer = Result<Progress, Fault>;

#[derive(Serialize, Deserialize)]
pub enum Fault {
    Crashed(String),
    /// What is wrong with the snapshot.
    Damaged(String),
    Other(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Crashed(reason) => Self::Crashed(reason),
            Error::Snapshot(SnapshotError::Damaged { what, .. }) => Self::Damaged(what),
            other => Self::Other(other.to_string()),
        }
    }
}

/// A [`Packet`] on its way.
#[derive(Serialize, Deserialize)]
pub struct SentPacket([u8; Header::SIZE], #[serde(with = "serde_bytes")] Vec<u8>);

impl SentPacket {
    pub fn wrap(Packet { kind, id, payload }: Packet) -> Self {
        Self(Header { kind, id, len: payload.len() as u32 }.to_bytes(), payload)
    }

    pub fn open(self) -> io::Result<Packet> {
        let header = Header::from_bytes(self.0).filter(|it| it.len as usize == self.1.len());
        let Header { kind, id, .. } = header.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Packet { kind, id, payload: self.1 })
    }
}

/// What workers and their owner must have in common.
pub fn release() -> String {
    format!("{} with kernel {}", env!("CARGO_PKG_VERSION"), crate::kernel::LINUX.id)
}

/// A message with its length before it.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = message::encode(message);
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

pub fn write_frame<T: Serialize>(socket: &UnixStream, message: &T) -> io::Result<()> {
    write_bytes(socket, &frame(message))
}

/// A peer that has gone raises no `SIGPIPE`.
pub fn write_bytes(socket: &UnixStream, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        rest = &rest[retry_on_intr(|| net::send(socket, rest, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

pub fn read_frame<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    socket.read_exact(&mut len)?;
    let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= MAX_FRAME);
    let mut body = vec![0; len.ok_or(io::ErrorKind::InvalidData)?];
    socket.read_exact(&mut body)?;
    message::decode(&body).ok_or(io::ErrorKind::InvalidData.into())
}

pub fn send_notice(
    socket: impl AsFd,
    notice: &Notice,
    descriptors: &[BorrowedFd],
    flags: SendFlags,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let (bytes, flags) = (message::encode(notice), flags | SendFlags::NOSIGNAL);
    retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(&bytes)], &mut control, flags))?;
    Ok(())
}

/// The next notice, or `None` once the owner has gone.
pub fn receive_notice(socket: impl AsFd) -> io::Result<Option<(Notice, Vec<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; MAX_NOTICE]);
    let received = retry_on_intr(|| {
        net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    if received.bytes == 0 {
        return Ok(None);
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    let notice = message::decode(&bytes[..received.bytes]).ok_or(io::ErrorKind::InvalidData)?;
    Ok(Some((notice, descriptors)))
}
