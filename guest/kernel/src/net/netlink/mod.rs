//! `NETLINK_ROUTE`, as far as programs use it to list interfaces and their addresses.

mod records;

use linux_raw_sys::net::{AF_NETLINK, AF_UNSPEC, MSG_OOB};
use linux_raw_sys::netlink::*;

use self::records::{add_address, address, change_link, family_of, link, names_the_link, route};
use super::endpoint::{Endpoint, Sides};
use super::inbox::Message;
use super::{Envelope, Protocol, interface, leading};
use crate::io::Source;
use crate::prelude::*;

/// `struct sockaddr_nl`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    family: u16,
    padding: u16,
    port: u32,
    groups: u32,
}

const KERNEL: Address = Address { family: AF_NETLINK as u16, padding: 0, port: 0, groups: 0 };

/// `struct nlmsghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

const HEADER: usize = size_of::<Header>();
const ALIGNMENT: usize = 4;

/// A netlink socket. It talks only to the kernel, so its port need not be unique.
pub struct Netlink {
    endpoint: Rc<Endpoint>,
    name: Cell<Address>,
}

impl Netlink {
    pub fn new(endpoint: Rc<Endpoint>) -> Self {
        Self { endpoint, name: Cell::new(KERNEL) }
    }

    /// Gives the socket a port if it has none: as in Linux, the id of the process.
    fn ensure_port(&self) {
        if self.name.get().port == 0 {
            let port =
                crate::process::current().map_or(1, |it| it.process.pid_shown(it.process.pid));
            self.name.update(|name| Address { port, ..name });
        }
    }

    fn answer(&self, request: Header, body: &[u8]) {
        const GET_LINK: u16 = RTM_GETLINK as u16;
        const GET_ADDRESS: u16 = RTM_GETADDR as u16;
        const NEW_LINK: u16 = RTM_NEWLINK as u16;
        const SET_LINK: u16 = RTM_SETLINK as u16;
        const NEW_ADDRESS: u16 = RTM_NEWADDR as u16;
        let network = &self.endpoint.network;
        const GET_ROUTE: u16 = RTM_GETROUTE as u16;
        // The types come in fours: new, delete, get and set.
        let is_query = request.kind % 4 == GET_LINK % 4;
        let is_dump = is_query && u32::from(request.flags) & NLM_F_DUMP != 0;
        let reply = |kind, flags, body: &[u8]| self.reply(request, kind, flags, body);
        let conclude = |errno: u16| {
            reply(NLMSG_ERROR, 0, &[(-i32::from(errno)).as_bytes(), request.as_bytes()].concat())
        };
        match request.kind {
            // So answers a Linux without the modules for this, and `ss` then reads `/proc/net`.
            _ if self.endpoint.class.protocol == NETLINK_SOCK_DIAG => return conclude(ENOENT.0),
            GET_LINK if is_dump => reply(RTM_NEWLINK as u32, NLM_F_MULTI, &link(network)),
            GET_LINK if !names_the_link(body) => return conclude(ENODEV.0),
            GET_LINK => reply(RTM_NEWLINK as u32, 0, &link(network)),
            GET_ADDRESS if is_dump => {
                let wanted = body.first().map_or(AF_UNSPEC, |&family| family.into());
                for (ip, prefix) in interface::addresses(network) {
                    if [AF_UNSPEC, family_of(ip)].contains(&wanted) {
                        reply(RTM_NEWADDR as u32, NLM_F_MULTI, &address(ip, prefix));
                    }
                }
            }
            NEW_LINK | SET_LINK | NEW_ADDRESS => {
                let change = if request.kind == NEW_ADDRESS { add_address } else { change_link };
                if let Err(errno) =
                    network.ensure_configurable().and_then(|()| change(network, body))
                {
                    return conclude(errno.0);
                }
            }
            // There are no routes, neighbours or rules.
            _ if is_dump => {}
            GET_ROUTE => match route(network, body) {
                Ok(route) => reply(RTM_NEWROUTE as u32, 0, &route),
                Err(errno) => return conclude(errno.0),
            },
            _ => return conclude(if is_query { EOPNOTSUPP.0 } else { EPERM.0 }),
        }
        if is_dump {
            reply(NLMSG_DONE, NLM_F_MULTI, 0i32.as_bytes());
        } else if u32::from(request.flags) & NLM_F_ACK != 0 {
            conclude(0);
        }
    }

    fn reply(&self, request: Header, kind: u32, flags: u32, body: &[u8]) {
        if self.endpoint.inbox.borrow().room(self.endpoint.options.receive_buffer()) == 0 {
            return self.endpoint.fail(ENOBUFS);
        }
        let (length, port) = ((HEADER + body.len()) as u32, self.name.get().port);
        let header = Header { length, kind: kind as u16, flags: flags as u16, port, ..request };
        self.endpoint.deliver(Message::new(
            &[header.as_bytes(), body].concat(),
            Envelope::to(KERNEL.as_bytes().to_vec()),
        ));
    }
}

impl Protocol for Netlink {
    fn endpoint(&self) -> &Rc<Endpoint> {
        &self.endpoint
    }

    fn bind(&self, address: &[u8]) -> Result {
        let (asked, port) = (parse(address)?, self.name.get().port);
        ensure(port == 0 || port == asked.port, EINVAL)?;
        self.name.set(asked);
        self.ensure_port();
        Ok(())
    }

    fn connect(&self, address: &[u8]) -> Result {
        ensure(parse(address)?.port == KERNEL.port, EPERM).map(|()| self.ensure_port())
    }

    fn name(&self) -> Vec<u8> {
        self.name.get().as_bytes().to_vec()
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        Ok(KERNEL.as_bytes().to_vec())
    }

    fn send(&self, source: &mut dyn Source, envelope: &mut Envelope, flags: u32) -> Result<usize> {
        ensure(flags & MSG_OOB == 0, EOPNOTSUPP)?;
        self.connect(if envelope.address.is_empty() {
            KERNEL.as_bytes()
        } else {
            &envelope.address
        })?;
        ensure(source.remaining() <= self.endpoint.options.send_buffer(), EMSGSIZE)?;
        let mut requests = vec![0; source.remaining()];
        source.take(&mut requests)?;
        let mut rest = &requests[..];
        while let Ok(request) = leading::<Header>(rest)
            && let Some(body) = rest.get(HEADER..request.length as usize)
        {
            if u32::from(request.flags) & NLM_F_REQUEST != 0
                && u32::from(request.kind) >= NLMSG_MIN_TYPE
            {
                self.answer(request, body);
            }
            rest =
                rest.get((HEADER + body.len()).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        }
        Ok(requests.len())
    }

    fn shutdown(&self, _: Sides) -> Result {
        Err(EOPNOTSUPP)
    }
}

fn parse(address: &[u8]) -> Result<Address> {
    leading(address).ok().filter(|address: &Address| address.family == KERNEL.family).ok_or(EINVAL)
}

impl super::Socket {
    /// What puts bytes in this netlink socket, as a message from the kernel.
    pub fn netlink_inbox(&self) -> Result<impl Fn(&[u8]) + use<>> {
        let endpoint = self.endpoint().clone();
        ensure(endpoint.class.family == AF_NETLINK, EINVAL)?;
        Ok(move |bytes: &[u8]| {
            endpoint.deliver(Message::new(bytes, Envelope::to(KERNEL.as_bytes().to_vec())))
        })
    }
}
