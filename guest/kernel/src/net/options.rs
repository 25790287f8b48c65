//! Socket options. Most tune a network that is not there, and are only checked and remembered.

use linux_raw_sys::net::*;

use super::{Class, interface, leading};
use crate::prelude::*;
use crate::time::Timeval;
use crate::vfs::Direction;

/// Linux's default size of a buffer, which is also the most that a program may ask for.
const BUFFER: i32 = 212_992;

/// The size to which Linux grows the send buffer of a connection over loopback.
const TCP_SEND_BUFFER: i32 = 2_626_560;
const TCP_RECEIVE_BUFFER: i32 = 131_072;

const CONGESTION_CONTROL: &[u8; 16] = b"reno\0\0\0\0\0\0\0\0\0\0\0\0";

/// What a numeric option accepts.
#[derive(Clone, Copy)]
enum Rule {
    Flag,
    Any,
    Between(i32, i32),
    /// The same, or -1 for the default.
    DefaultOr(i32, i32),
    /// A buffer's size: what is asked for is doubled, and is no less than this.
    Size(i32),
    ReadOnly,
}

/// The default and the rule of a numeric option.
fn lookup(class: Class, level: u32, name: u32) -> Result<(i32, Rule)> {
    use Rule::*;
    let unless_tcp = |tcp| if class.is_tcp() { tcp } else { BUFFER };
    Ok(match (level, name) {
        (SOL_SOCKET, SO_SNDBUF) => (unless_tcp(TCP_SEND_BUFFER), Size(4608)),
        (SOL_SOCKET, SO_RCVBUF) => (unless_tcp(TCP_RECEIVE_BUFFER), Size(2304)),
        (SOL_SOCKET, SO_RCVLOWAT) => (1, Any),
        (SOL_SOCKET, SO_SNDLOWAT) => (1, ReadOnly),
        (SOL_SOCKET, SO_PRIORITY | SO_MARK | SO_BUSY_POLL | SO_INCOMING_CPU) => (0, Any),
        (SOL_SOCKET, SO_DEBUG | SO_REUSEADDR | SO_REUSEPORT | SO_DONTROUTE | SO_BROADCAST) => {
            (0, Flag)
        }
        (SOL_SOCKET, SO_KEEPALIVE | SO_OOBINLINE | SO_NO_CHECK | SO_PASSCRED | SO_PASSSEC) => {
            (0, Flag)
        }
        (SOL_SOCKET, SO_TIMESTAMP | SO_TIMESTAMPNS | SO_RXQ_OVFL) => (0, Flag),

        (SOL_IP, IP_TOS) => (0, Between(0, 255)),
        (SOL_IP, IP_TTL) => (64, DefaultOr(1, 255)),
        (SOL_IP, IP_MULTICAST_TTL) => (1, DefaultOr(0, 255)),
        (SOL_IP, IP_MTU) => (interface::MTU as i32 - 1, ReadOnly),
        (SOL_IP, IP_MTU_DISCOVER) | (SOL_IPV6, IPV6_MTU_DISCOVER) => (1, Between(0, 5)),
        (SOL_IP, IP_MULTICAST_LOOP | IP_MULTICAST_ALL) | (SOL_IPV6, IPV6_MULTICAST_LOOP) => {
            (1, Flag)
        }
        (SOL_IP, IP_MULTICAST_IF) | (SOL_IPV6, IPV6_MULTICAST_IF) => (0, Any),
        (SOL_IP, IP_PKTINFO | IP_RECVTTL | IP_RECVTOS | IP_RECVERR) => (0, Flag),
        (SOL_IP, IP_FREEBIND | IP_TRANSPARENT | IP_BIND_ADDRESS_NO_PORT) => (0, Flag),

        (SOL_IPV6, IPV6_TCLASS) => (0, DefaultOr(0, 255)),
        (SOL_IPV6, IPV6_UNICAST_HOPS) => (64, DefaultOr(0, 255)),
        (SOL_IPV6, IPV6_MULTICAST_HOPS) => (1, DefaultOr(0, 255)),
        (SOL_IPV6, IPV6_MTU) => (interface::MTU as i32, ReadOnly),
        (SOL_IPV6, IPV6_V6ONLY | IPV6_RECVERR | IPV6_DONTFRAG) => (0, Flag),
        (SOL_IPV6, IPV6_RECVPKTINFO | IPV6_RECVHOPLIMIT | IPV6_RECVTCLASS) => (0, Flag),

        (SOL_TCP, TCP_NODELAY | TCP_CORK) => (0, Flag),
        (SOL_TCP, TCP_QUICKACK) => (1, Flag),
        (SOL_TCP, TCP_MAXSEG) => (32_768, Between(0, 32_767)),
        (SOL_TCP, TCP_KEEPIDLE) => (7200, Between(1, 32_767)),
        (SOL_TCP, TCP_KEEPINTVL) => (75, Between(1, 32_767)),
        (SOL_TCP, TCP_KEEPCNT) => (9, Between(1, 127)),
        (SOL_TCP, TCP_SYNCNT) => (6, Between(1, 127)),
        (SOL_TCP, TCP_LINGER2) => (60, Any),
        (SOL_TCP, TCP_USER_TIMEOUT | TCP_FASTOPEN) => (0, Between(0, i32::MAX)),
        (SOL_TCP, TCP_DEFER_ACCEPT | TCP_WINDOW_CLAMP | TCP_NOTSENT_LOWAT) => (0, Any),
        _ => return Err(ENOPROTOOPT),
    })
}

/// The options of one socket.
#[derive(Clone)]
pub struct Options {
    class: Class,
    /// The numeric options that have been set, by level and name.
    numbers: RefCell<BTreeMap<(u32, u32), i32>>,
    receive_timeout: Cell<Option<u64>>,
    send_timeout: Cell<Option<u64>>,
    /// `struct linger`: whether to, and for how many seconds.
    linger: Cell<[i32; 2]>,
    is_bound_to_interface: Cell<bool>,
}

impl Options {
    pub fn new(class: Class) -> Self {
        Self {
            class,
            numbers: RefCell::default(),
            receive_timeout: Cell::new(None),
            send_timeout: Cell::new(None),
            linger: Cell::default(),
            is_bound_to_interface: Cell::new(false),
        }
    }

    /// The value of a numeric option, or zero if there is no such option.
    pub fn number(&self, level: u32, name: u32) -> i32 {
        let chosen = self.numbers.borrow().get(&(level, name)).copied();
        chosen.unwrap_or_else(|| lookup(self.class, level, name).map_or(0, |(default, _)| default))
    }

    pub fn is_on(&self, level: u32, name: u32) -> bool {
        self.number(level, name) != 0
    }

    pub fn send_buffer(&self) -> usize {
        self.number(SOL_SOCKET, SO_SNDBUF) as usize
    }

    pub fn receive_buffer(&self) -> usize {
        self.number(SOL_SOCKET, SO_RCVBUF) as usize
    }

    /// How many bytes make a stream readable. It is never more than can be made to arrive.
    pub fn low_mark(&self) -> usize {
        (self.number(SOL_SOCKET, SO_RCVLOWAT) as usize).clamp(1, self.receive_buffer() / 2)
    }

    pub fn timeout(&self, direction: Direction) -> &Cell<Option<u64>> {
        if direction == Direction::Read { &self.receive_timeout } else { &self.send_timeout }
    }

    /// Whether closing is to reset the connection.
    pub fn closes_abruptly(&self) -> bool {
        self.linger.get() == [1, 0]
    }

    pub fn get(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        ensure(self.has_level(level), EOPNOTSUPP)?;
        let timeout = |direction| {
            Timeval::from_nanoseconds(self.timeout(direction).get().unwrap_or(0))
                .as_bytes()
                .to_vec()
        };
        Ok(match (level, name) {
            (SOL_SOCKET, SO_RCVTIMEO | SO_RCVTIMEO_NEW) => timeout(Direction::Read),
            (SOL_SOCKET, SO_SNDTIMEO | SO_SNDTIMEO_NEW) => timeout(Direction::Write),
            (SOL_SOCKET, SO_LINGER) => self.linger.get().as_bytes().to_vec(),
            (SOL_SOCKET, SO_BINDTODEVICE) if self.is_bound_to_interface.get() => {
                interface::NAME.to_bytes_with_nul().to_vec()
            }
            (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_IP, IP_OPTIONS) => Vec::new(),
            (SOL_SOCKET, SO_PEERCRED) => super::unix::Identity::NOBODY.as_bytes().to_vec(),
            (SOL_TCP, TCP_CONGESTION) => CONGESTION_CONTROL.to_vec(),
            _ => lookup(self.class, level, name)
                .map(|_| self.number(level, name).as_bytes().to_vec())?,
        })
    }

    pub fn set(&self, level: u32, name: u32, value: &[u8]) -> Result {
        ensure(
            self.has_level(level),
            if self.class.family == AF_UNIX { EOPNOTSUPP } else { ENOPROTOOPT },
        )?;
        let text = value.split(|&byte| byte == 0).next().unwrap_or_default();
        match (level, name) {
            (SOL_SOCKET, SO_RCVTIMEO | SO_RCVTIMEO_NEW) => {
                self.receive_timeout.set(timeout(leading(value)?)?)
            }
            (SOL_SOCKET, SO_SNDTIMEO | SO_SNDTIMEO_NEW) => {
                self.send_timeout.set(timeout(leading(value)?)?)
            }
            (SOL_SOCKET, SO_LINGER) => {
                let [lingers, seconds]: [i32; 2] = leading(value)?;
                self.linger.set([(lingers != 0).into(), seconds]);
            }
            (SOL_SOCKET, SO_BINDTODEVICE) => {
                ensure(text.is_empty() || text == interface::NAME.to_bytes(), ENODEV)?;
                self.is_bound_to_interface.set(!text.is_empty());
            }
            (SOL_SOCKET, SO_SNDBUFFORCE) => return self.set(level, SO_SNDBUF, value),
            (SOL_SOCKET, SO_RCVBUFFORCE) => return self.set(level, SO_RCVBUF, value),
            (SOL_TCP, TCP_CONGESTION) => ensure(text == &CONGESTION_CONTROL[..4], ENOENT)?,
            // No interface carries multicast.
            (SOL_IP, IP_ADD_MEMBERSHIP) | (SOL_IPV6, IPV6_ADD_MEMBERSHIP) => return Err(ENODEV),
            (SOL_IP, IP_DROP_MEMBERSHIP) | (SOL_IPV6, IPV6_DROP_MEMBERSHIP) => {
                return Err(EADDRNOTAVAIL);
            }
            _ => return self.set_number(level, name, value),
        }
        Ok(())
    }

    fn set_number(&self, level: u32, name: u32, value: &[u8]) -> Result {
        let (default, rule) = lookup(self.class, level, name)?;
        let asked: i32 = match value {
            [byte] if level == SOL_IP => (*byte).into(),
            _ => leading(value)?,
        };
        let number = match rule {
            Rule::Flag => (asked != 0).into(),
            Rule::Any => asked,
            Rule::DefaultOr(..) if asked == -1 => default,
            Rule::Between(least, most) | Rule::DefaultOr(least, most) => {
                ensure((least..=most).contains(&asked), EINVAL).map(|()| asked)?
            }
            Rule::Size(least) => least.max(2 * (asked as u32).min(BUFFER as u32) as i32),
            Rule::ReadOnly => return Err(ENOPROTOOPT),
        };
        self.numbers.borrow_mut().insert((level, name), number);
        Ok(())
    }

    fn has_level(&self, level: u32) -> bool {
        match level {
            SOL_SOCKET => true,
            SOL_IPV6 => self.class.family == AF_INET6,
            SOL_NETLINK => self.class.family == AF_NETLINK,
            _ => self.class.is_inet() && [SOL_IP, self.class.protocol].contains(&level),
        }
    }
}

/// Zero is no limit, and a negative time is no waiting.
fn timeout(time: Timeval) -> Result<Option<u64>> {
    ensure(time.is_normal(), EDOM)?;
    Ok(time
        .to_nanoseconds()
        .map_or(Some(0), |nanoseconds| (nanoseconds > 0).then_some(nanoseconds)))
}
