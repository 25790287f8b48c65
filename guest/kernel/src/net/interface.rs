//! The one network interface, `lo`, and the `ioctl` requests that describe it.

use core::ffi::CStr;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::{AF_INET, IFNAMSIZ, net_device_flags};

use super::{Network, inet};
use crate::prelude::*;
use crate::process::Thread;

pub const NAME: &CStr = c"lo";
pub const INDEX: u32 = 1;
pub const MTU: u32 = 65_536;
pub const QUEUE_LENGTH: u32 = 1000;
/// `ARPHRD_LOOPBACK`.
pub const HARDWARE: u16 = 772;
const FLAGS: u32 = {
    use net_device_flags::*;
    IFF_UP as u32 | IFF_LOOPBACK as u32 | IFF_RUNNING as u32 | IFF_LOWER_UP as u32
};

const SIOCETHTOOL: u32 = 0x8946;
const SIOCGMIIPHY: u32 = 0x8947;
const SIOCGMIIREG: u32 = 0x8948;
const SIOCDEVPRIVATE: u32 = 0x89f0;
const LAST_PRIVATE: u32 = 0x89ff;
const SIOCGIWNAME: u32 = 0x8b01;

pub fn flags(network: &Network) -> u32 {
    if network.is_up() { FLAGS } else { net_device_flags::IFF_LOOPBACK as u32 }
}

/// Takes new flags, of which only `IFF_UP` can change.
pub fn set_flags(network: &Network, flags: u32) -> Result {
    network.set_up(flags & net_device_flags::IFF_UP as u32 != 0)
}

/// Its addresses, each with the length of its prefix.
pub fn addresses(network: &Network) -> Vec<(IpAddr, u8)> {
    let mut all = vec![(Ipv4Addr::LOCALHOST.into(), 8), (Ipv6Addr::LOCALHOST.into(), 128)];
    all.extend(inet::OUTER_ADDRESSES.into_iter().zip([32, 128]));
    all.retain(|&(ip, _)| network.owns(ip));
    all
}

/// `struct ifreq`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    name: [u8; IFNAMSIZ as usize],
    value: [u8; 24],
}

impl Request {
    fn answer(value: &[u8]) -> Self {
        let mut answer = Self::new_zeroed();
        answer.name[..NAME.count_bytes()].copy_from_slice(NAME.to_bytes());
        answer.value[..value.len()].copy_from_slice(value);
        answer
    }
}

/// Answers a request about interfaces, which any socket takes.
pub fn ioctl(thread: &Thread, network: &Network, request: u32, argument: usize) -> Result {
    let value = match request {
        SIOCGIFCONF => return list(thread, argument),
        SIOCGIFNAME | SIOCGIFINDEX => INDEX.as_bytes().to_vec(),
        SIOCGIFFLAGS => (flags(network) as u16).as_bytes().to_vec(),
        SIOCGIFMTU => MTU.as_bytes().to_vec(),
        SIOCGIFTXQLEN => QUEUE_LENGTH.as_bytes().to_vec(),
        SIOCGIFHWADDR => HARDWARE.as_bytes().to_vec(),
        SIOCGIFMETRIC | SIOCGIFMAP => Vec::new(),
        SIOCGIFADDR | SIOCGIFDSTADDR => address(Ipv4Addr::LOCALHOST),
        SIOCGIFNETMASK => address(Ipv4Addr::new(255, 0, 0, 0)),
        SIOCGIFBRDADDR => address(Ipv4Addr::UNSPECIFIED),
        SIOCADDRT | SIOCDELRT => return Err(EPERM),
        SIOCSIFFLAGS => {
            return set_flags(network, super::leading(&read(thread, request, argument)?.value)?);
        }
        SIOCSIFADDR | SIOCSIFNETMASK | SIOCSIFBRDADDR | SIOCSIFDSTADDR | SIOCSIFMTU
        | SIOCSIFHWADDR | SIOCSIFTXQLEN | SIOCSIFNAME | SIOCSIFMETRIC => {
            return read(thread, request, argument).and(Err(EPERM));
        }
        SIOCETHTOOL => return ethtool(thread, read(thread, request, argument)?),
        SIOCGMIIPHY | SIOCGMIIREG | SIOCGIWNAME | SIOCDEVPRIVATE..=LAST_PRIVATE => {
            return read(thread, request, argument).and(Err(EOPNOTSUPP));
        }
        _ => return Err(ENOTTY),
    };
    read(thread, request, argument)?;
    thread.write(argument, &Request::answer(&value))
}

/// Reads a request, which must be about `lo`.
fn read(thread: &Thread, request: u32, argument: usize) -> Result<Request> {
    let asked: Request = thread.read(argument)?;
    let exists = if request == SIOCGIFNAME {
        asked.value.starts_with(INDEX.as_bytes())
    } else {
        asked.name.starts_with(NAME.to_bytes_with_nul())
    };
    ensure(exists, ENODEV).map(|()| asked)
}

/// Loopback has no driver, speed or duplex. It can only say that its link is up.
fn ethtool(thread: &Thread, request: Request) -> Result {
    const GET_LINK: u32 = 10;
    let address = super::leading(&request.value)?;
    ensure(thread.read::<u32>(address)? == GET_LINK, EOPNOTSUPP)?;
    thread.write(address, &[GET_LINK, 1])
}

/// Fills in a `struct ifconf`. Without a buffer, it only says how large one must be.
fn list(thread: &Thread, argument: usize) -> Result {
    const SIZE: i32 = size_of::<Request>() as i32;
    let [room, buffer]: [usize; 2] = thread.read(argument)?;
    if buffer != 0 && (room as i32) < SIZE {
        return thread.write(argument, &0i32);
    }
    thread.write_optional(buffer, &Request::answer(&address(Ipv4Addr::LOCALHOST)))?;
    thread.write(argument, &SIZE)
}

fn address(ip: Ipv4Addr) -> Vec<u8> {
    inet::encode(AF_INET, SocketAddr::new(ip.into(), 0))
}
