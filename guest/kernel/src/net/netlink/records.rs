//! The bodies of netlink's messages about the interface, its addresses and its routes.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::*;

use super::ALIGNMENT;
use crate::net::inet::{self, Route};
use crate::net::{Network, interface, leading};
use crate::prelude::*;

/// Whether a `struct ifinfomsg` and its attributes ask for `lo`, by index or by name.
pub fn names_the_link(body: &[u8]) -> bool {
    let name = [(IFLA_IFNAME as u16).as_bytes(), interface::NAME.to_bytes_with_nul()].concat();
    leading::<[u32; 2]>(body).is_ok_and(|[_, index]| index == interface::INDEX)
        || body.windows(name.len()).any(|window| window == name)
}

/// Brings `lo` up or down. No other interface can be made.
pub fn change_link(network: &Network, body: &[u8]) -> Result {
    let [_, _, flags, changed] = leading::<[u32; 4]>(body)?;
    ensure(names_the_link(body), EOPNOTSUPP)?;
    let changed = if changed == 0 && flags != 0 { u32::MAX } else { changed };
    interface::set_flags(network, interface::flags(network) & !changed | flags & changed)
}

/// Takes only 127.0.0.1, which `lo` gets anyway as it comes up.
pub fn add_address(network: &Network, body: &[u8]) -> Result {
    let local = attribute(IFA_LOCAL as u16, &Ipv4Addr::LOCALHOST.octets());
    ensure(names_the_link(body), ENODEV)?;
    ensure(body.windows(local.len()).any(|window| window == local), EOPNOTSUPP)?;
    ensure(!network.is_up(), EEXIST)
}

/// A `struct ifinfomsg` and its attributes.
pub fn link(network: &Network) -> Vec<u8> {
    let fixed =
        [u32::from(interface::HARDWARE) << 16, interface::INDEX, interface::flags(network), 0];
    let (bytes, packets) = network.traffic();
    let mut statistics = [0; 24];
    statistics[..4].copy_from_slice(&[packets, packets, bytes, bytes]);
    let attributes = [
        attribute(IFLA_IFNAME as u16, interface::NAME.to_bytes_with_nul()),
        attribute(IFLA_TXQLEN as u16, interface::QUEUE_LENGTH.as_bytes()),
        attribute(IFLA_MTU as u16, interface::MTU.as_bytes()),
        attribute(IFLA_ADDRESS as u16, &[0; 6]),
        attribute(IFLA_BROADCAST as u16, &[0; 6]),
        attribute(IFLA_STATS64 as u16, statistics.as_bytes()),
    ];
    [fixed.as_bytes(), &attributes.concat()].concat()
}

pub fn family_of(ip: IpAddr) -> u32 {
    if ip.is_ipv4() { AF_INET } else { AF_INET6 }
}

/// A `struct ifaddrmsg` and its attributes.
pub fn address(ip: IpAddr, prefix: u8) -> Vec<u8> {
    let attributes = match ip {
        IpAddr::V4(ip) => {
            let label = attribute(IFA_LABEL as u16, interface::NAME.to_bytes_with_nul());
            let [address, local] =
                [IFA_ADDRESS, IFA_LOCAL].map(|it| attribute(it as u16, &ip.octets()));
            [address, local, label].concat()
        }
        IpAddr::V6(ip) => attribute(IFA_ADDRESS as u16, &ip.octets()),
    };
    let scope =
        if ip.is_loopback() { rt_scope_t::RT_SCOPE_HOST } else { rt_scope_t::RT_SCOPE_UNIVERSE };
    let fixed = [family_of(ip) as u8, prefix, IFA_F_PERMANENT as u8, scope as u8];
    [&fixed, interface::INDEX.as_bytes(), &attributes].concat()
}

/// Answers a `struct rtmsg` that asks for the way to an address.
pub fn route(network: &Network, body: &[u8]) -> Result<Vec<u8>> {
    const FIXED: usize = 12;
    let wanted = find_attribute(body.get(FIXED..).ok_or(EINVAL)?, rtattr_type_t::RTA_DST as u16);
    let (ip, anywhere) = match wanted.ok_or(EINVAL)? {
        &[a, b, c, d] => (IpAddr::from([a, b, c, d]), IpAddr::from([0u8; 4])),
        long => (leading::<[u8; 16]>(long)?.into(), [0u8; 16].into()),
    };
    let ends = [anywhere, ip].map(|ip| SocketAddr::new(ip, 0));
    let source = Route::between(network, ends[0], ends[1], network.leads_outside())?.local.ip();
    let kind = if network.owns(ip) { RTN_LOCAL as u8 } else { RTN_UNICAST as u8 };
    let (family, prefix) = (family_of(ip) as u8, 8 * octets(ip).len() as u8);
    let fixed = [family, prefix, 0, 0, rt_class_t::RT_TABLE_MAIN as u8, 0, 0, kind, 0, 0, 0, 0];
    let attributes = [
        attribute(rtattr_type_t::RTA_DST as u16, &octets(ip)),
        attribute(rtattr_type_t::RTA_OIF as u16, interface::INDEX.as_bytes()),
        attribute(rtattr_type_t::RTA_PREFSRC as u16, &octets(source)),
    ];
    Ok([&fixed[..], &attributes.concat()].concat())
}

fn octets(ip: IpAddr) -> Vec<u8> {
    inet::as_v6(ip).octets()[if ip.is_ipv4() { 12 } else { 0 }..].to_vec()
}

/// The data of the first of `attributes` that is of this `kind`.
fn find_attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let [length, found] = leading::<[u16; 2]>(attributes).ok()?;
        let data = attributes.get(size_of::<[u16; 2]>()..length.into())?;
        if found == kind {
            return Some(data);
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(ALIGNMENT)..)?;
    }
}

/// A `struct rtattr` and its data.
fn attribute(kind: u16, data: &[u8]) -> Vec<u8> {
    let mut bytes = [[(size_of::<[u16; 2]>() + data.len()) as u16, kind].as_bytes(), data].concat();
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}
