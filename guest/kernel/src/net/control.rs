//! What travels with a message besides its bytes, and the `cmsghdr` form that programs see it in.

use core::net::IpAddr;

use linux_raw_sys::net::*;

use super::unix::{Identity, Rights};
use super::{Socket, interface, leading};
use crate::prelude::*;
use crate::process::Thread;
use crate::time::{Timespec, Timeval};

/// The most descriptors in one message.
const MAX_FILES: usize = 253;

/// `struct cmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: usize,
    level: u32,
    kind: u32,
}

const HEADER: usize = size_of::<Header>();

/// The address and the ancillary data of a message.
#[derive(Clone, Default)]
pub struct Envelope {
    /// For the sender, where the message is to go; for the receiver, where it came from.
    pub address: Vec<u8>,
    pub(super) files: Rights,
    pub(super) sender: Option<Identity>,
    /// The fields of a datagram's IP header.
    pub(super) source: Option<IpAddr>,
    pub(super) destination: Option<IpAddr>,
    pub(super) hop_limit: Option<u8>,
    pub(super) traffic_class: Option<u8>,
    /// When a datagram arrived, if its receiver wants to know.
    pub(super) arrival: Option<u64>,
}

impl Envelope {
    pub fn to(address: Vec<u8>) -> Self {
        Self { address, ..Self::default() }
    }

    /// Adds the ancillary data that `thread` gave to `sendmsg` on `socket`.
    pub fn decode_ancillary(
        &mut self,
        thread: &Thread,
        socket: &Socket,
        mut control: &[u8],
    ) -> Result {
        let (class, mut files) = (socket.endpoint().class, Vec::new());
        while let Ok(Header { length, level, kind }) = leading(control) {
            let data = control.get(HEADER..length).ok_or(EINVAL)?;
            match (level, kind) {
                (SOL_SOCKET, SCM_RIGHTS | SCM_CREDENTIALS) if class.is_inet() => {}
                (SOL_SOCKET, SCM_RIGHTS) => {
                    ensure(files.len() + data.len() / size_of::<i32>() <= MAX_FILES, EINVAL)?;
                    for &fd in data.as_chunks().0 {
                        files.push(thread.process.descriptors().get(i32::from_ne_bytes(fd))?);
                    }
                }
                (SOL_SOCKET, SCM_CREDENTIALS) => {
                    self.sender = Some(exactly::<Identity>(data)?.claimed_by(&thread.process)?)
                }
                (SOL_SOCKET, _) => return Err(EINVAL),
                (SOL_IP | SOL_IPV6, _) if class.is_inet() && !class.is_tcp() => {
                    self.decode_header_field(level, kind, data)?
                }
                _ => {}
            }
            control = control.get(aligned(length)..).unwrap_or_default();
        }
        self.files = Rights::new(files);
        Ok(())
    }

    fn decode_header_field(&mut self, level: u32, kind: u32, data: &[u8]) -> Result {
        let byte = |number: i32| u8::try_from(number).map(Some).map_err(|_| EINVAL);
        let byte_or_default = |number| if number == -1 { Ok(None) } else { byte(number) };
        match (level, kind) {
            (SOL_IP, IP_TTL) => self.hop_limit = byte(exactly(data)?)?,
            (SOL_IP, IP_TOS) => {
                self.traffic_class = byte(exactly::<u8>(data).map(i32::from).or(exactly(data))?)?
            }
            (SOL_IP, IP_PKTINFO) => self.source = Some(exactly::<[[u8; 4]; 3]>(data)?[1].into()),
            (SOL_IPV6, IPV6_HOPLIMIT) => self.hop_limit = byte_or_default(exactly(data)?)?,
            (SOL_IPV6, IPV6_TCLASS) => self.traffic_class = byte_or_default(exactly(data)?)?,
            (SOL_IPV6, IPV6_PKTINFO) => {
                self.source = Some(IpAddr::from(leading::<[u8; 16]>(data)?).to_canonical())
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    /// The ancillary data that `socket` has asked for, in at most `room` bytes, and whether some of
    /// it did not fit. Files become descriptors of `thread`.
    pub fn encode_ancillary(
        &self,
        thread: &Thread,
        socket: &Socket,
        room: usize,
        flags: u32,
    ) -> (Vec<u8>, bool) {
        let mut writer = Writer { bytes: Vec::new(), room, is_truncated: false };
        self.describe(|level, option, kind, data| {
            if socket.endpoint().options.is_on(level, option) {
                writer.put(level, kind, data);
            }
        });
        let flags = if flags & MSG_CMSG_CLOEXEC != 0 { O_CLOEXEC } else { 0 };
        let fitting = self.files.iter().take(writer.room.saturating_sub(HEADER) / size_of::<i32>());
        let descriptors: Vec<i32> =
            fitting.map_while(|file| thread.install(file.clone(), flags).ok()).collect();
        if !descriptors.is_empty() {
            writer.put(SOL_SOCKET, SCM_RIGHTS, descriptors.as_bytes());
        }
        (writer.bytes, writer.is_truncated || descriptors.len() < self.files.len())
    }

    /// Tells `offer` each thing that is known: its level, the option that asks for it, its type
    /// and its data.
    fn describe(&self, mut offer: impl FnMut(u32, u32, u32, &[u8])) {
        if let Some(time) = self.arrival {
            offer(
                SOL_SOCKET,
                SO_TIMESTAMP,
                SCM_TIMESTAMP,
                Timeval::from_nanoseconds(time).as_bytes(),
            );
            offer(
                SOL_SOCKET,
                SO_TIMESTAMPNS,
                SCM_TIMESTAMPNS,
                Timespec::from_nanoseconds(time).as_bytes(),
            );
        }
        if let Some(sender) = self.sender {
            offer(SOL_SOCKET, SO_PASSCRED, SCM_CREDENTIALS, sender.shown().as_bytes());
        }
        let (Some(destination), Some(hops), Some(class)) =
            (self.destination, self.hop_limit, self.traffic_class)
        else {
            return;
        };
        let index = interface::INDEX.as_bytes();
        let long = super::inet::as_v6(destination).octets();
        offer(SOL_IPV6, IPV6_RECVPKTINFO, IPV6_PKTINFO, &[&long, index].concat());
        if let IpAddr::V4(destination) = destination {
            let short = destination.octets();
            offer(SOL_IP, IP_PKTINFO, IP_PKTINFO, &[index, &short, &short].concat());
            offer(SOL_IP, IP_RECVTTL, IP_TTL, i32::from(hops).as_bytes());
            offer(SOL_IP, IP_RECVTOS, IP_TOS, &[class]);
        } else {
            offer(SOL_IPV6, IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, i32::from(hops).as_bytes());
            offer(SOL_IPV6, IPV6_RECVTCLASS, IPV6_TCLASS, i32::from(class).as_bytes());
        }
    }

    /// A copy that takes the files with it.
    pub(super) fn hand_over(&mut self) -> Self {
        let files = core::mem::take(&mut self.files);
        Self { files, ..self.clone() }
    }

    /// Whether two pieces of a stream could have been sent as one.
    pub(super) fn can_merge_with(&self, other: &Self) -> bool {
        self.sender == other.sender && self.files.is_empty() && other.files.is_empty()
    }
}

struct Writer {
    bytes: Vec<u8>,
    room: usize,
    is_truncated: bool,
}

impl Writer {
    fn put(&mut self, level: u32, kind: u32, data: &[u8]) {
        let length = self.room.min(HEADER + data.len());
        self.is_truncated |= length < HEADER + data.len();
        if length >= HEADER {
            let (start, space) = (self.bytes.len(), self.room.min(aligned(length)));
            self.bytes.extend(Header { length, level, kind }.as_bytes());
            self.bytes.extend(&data[..length - HEADER]);
            self.bytes.resize(start + space, 0);
            self.room -= space;
        }
    }
}

fn aligned(length: usize) -> usize {
    length.next_multiple_of(align_of::<Header>())
}

fn exactly<T: FromBytes>(data: &[u8]) -> Result<T> {
    T::read_from_bytes(data).map_err(|_| EINVAL)
}
