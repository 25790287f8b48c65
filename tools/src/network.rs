//! `[network] allow`: which hosts a guest may reach, and at which addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use thawbox::tools::Refusal;
use url::Host;

/// The networks that are not the public Internet, as a first address and a prefix's length.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's service for its own machines.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// A host, in the one spelling that it is compared in, and a port if one was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: Host,
    pub port: Option<u16>,
}

impl Target {
    /// Whether it is neither an address nor a whole domain.
    pub fn is_one_name(&self) -> bool {
        matches!(&self.host, Host::Domain(name) if !name.starts_with('*'))
    }

    fn covers(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Domain(listed), Host::Domain(name)) if listed.starts_with("*.") => {
                name.ends_with(&listed[1..])
            }
            (listed, _) => listed == host,
        }
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str =
            "write a host such as pypi.org, *.example.com, 10.0.0.5 or localhost:8080";
        let (host, port) = match (text.parse(), text.rsplit_once(':')) {
            (Ok(address), _) => (Ok(Host::Ipv6(address)), None),
            (_, Some((host, port))) if !text.ends_with(']') => {
                (Host::parse(host), Some(port.parse().map_err(|_| USAGE)?))
            }
            _ => (Host::parse(text), None),
        };
        let host = match host.map_err(|_| USAGE)? {
            Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_label = |it: &str| {
                    !it.is_empty()
                        && it
                            .bytes()
                            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                };
                let is_name = name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label);
                Host::Domain(is_name.then(|| name.into()).ok_or(USAGE)?)
            }
            Host::Ipv6(address) => as_host(address.into()),
            address => address,
        };
        Ok(Self { host, port })
    }
}

fn as_host(address: IpAddr) -> Host {
    match address.to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}

#[derive(Default)]
pub struct Allowed(Vec<Target>);

impl Allowed {
    pub fn new(entries: Vec<Target>) -> Self {
        Self(entries)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The hosts on the list, without their ports and without brackets.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|entry| entry.host.to_string().replace(['[', ']'], ""))
    }

    /// Whether `host` is on the list, with any port.
    pub fn names(&self, host: &str) -> bool {
        host.parse::<Target>().is_ok_and(|it| self.0.iter().any(|entry| entry.host == it.host))
    }

    /// Whether `text` is a name, and not an address, of which some port may be connected to.
    pub fn has_name(&self, text: &str) -> bool {
        let Ok(Target { host: host @ Host::Domain(_), port: None }) = text.parse() else {
            return false;
        };
        self.0.iter().any(|entry| entry.covers(&host))
    }

    /// The loopback addresses on the list, each with its port if it has one.
    pub fn on_loopback(&self) -> Vec<(IpAddr, Option<u16>)> {
        let addresses = self.0.iter().filter_map(|entry| match entry.host {
            Host::Ipv4(address) => Some((IpAddr::from(address), entry.port)),
            Host::Ipv6(address) => Some((address.into(), entry.port)),
            Host::Domain(_) => None,
        });
        addresses.filter(|(address, _)| address.is_loopback()).collect()
    }

    /// The addresses to connect to, and no others. A name that is not listed is not even looked up,
    /// since the lookup would carry it out of the host.
    pub fn decide(
        &self,
        host: &Host,
        port: u16,
        resolve: impl FnOnce(&str) -> io::Result<Vec<IpAddr>>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        if !self.lists(host, port) {
            return Err(Refusal::forbidden(format!(
                "{host}:{port} is not in the policy's [network] allow"
            )));
        }
        let found = match host {
            Host::Domain(name) => resolve(name).map_err(|cause| {
                Refusal::failed(format!("the host cannot find {name}: {cause}"))
            })?,
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
        };
        let is_allowed = |&it: &IpAddr| is_public(it) || self.lists(&as_host(it), port);
        let allowed = found.iter().copied().filter(is_allowed).map(|it| SocketAddr::new(it, port));
        Some(Vec::from_iter(allowed)).filter(|allowed| !allowed.is_empty()).ok_or_else(|| {
            Refusal::forbidden(format!(
                "{host} is at {found:?}, which is not public; the policy must list that address too"
            ))
        })
    }

    fn lists(&self, host: &Host, port: u16) -> bool {
        self.0.iter().any(|entry| entry.port.is_none_or(|it| it == port) && entry.covers(host))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|&(first, prefix)| {
            (address.to_bits() ^ u32::from_be_bytes(first)).leading_zeros() >= prefix
        }),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address at its end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            // Tunnels that hold an IPv4 address, and the ranges for documentation.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decides on `target`, for which a lookup would give `found`. Nothing is connected to.
    fn decide(list: &[&str], target: &str, found: &[&str]) -> Option<String> {
        let allowed = Allowed(list.iter().map(|entry| entry.parse().unwrap()).collect());
        let Target { host, port } = target.parse().ok()?;
        let resolve = |name: &str| {
            assert!(!found.is_empty(), "{name} was looked up");
            Ok(found.iter().map(|address| address.parse().unwrap()).collect())
        };
        let addresses = allowed.decide(&host, port?, resolve).ok()?;
        Some(Vec::from_iter(addresses.iter().map(|it| it.ip().to_string())).join(" "))
    }

    #[test]
    fn only_listed_names_are_looked_up() {
        let list = ["Pypi.org", "*.example.com:443"];
        for target in ["pypi.org:443", "PYPI.ORG.:80", "a.b.example.com:443"] {
            assert_eq!(decide(&list, target, &["8.8.8.8"]).as_deref(), Some("8.8.8.8"));
        }
        for target in [
            "pypi.org.evil.example:443",
            "notpypi.org:443",
            "a.pypi.org:443",
            "example.com:443",
            "aexample.com:443",
            "a.example.com:22",
            "pypi.org@evil.example:443",
            "8.8.8.8:443",
        ] {
            assert_eq!(decide(&list, target, &[]), None, "{target}");
        }
    }

    #[test]
    fn a_name_resolves_if_any_of_its_ports_is_allowed() {
        let list = ["pypi.org", "*.example.com:443", "127.0.0.1"];
        let allowed = Allowed(list.map(|entry| entry.parse().unwrap()).into());
        for name in ["pypi.org", "a.b.example.com"] {
            assert!(allowed.has_name(name), "{name}");
        }
        for name in ["example.com", "a.pypi.org", "pypi.org:443", "2130706433", "pypi.org/x", ""] {
            assert!(!allowed.has_name(name), "{name}");
        }
    }

    #[test]
    fn a_private_address_must_be_listed_itself() {
        for address in [
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "10.1.2.3",
            "172.31.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "168.63.129.16",
            "224.0.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::ffff:10.0.0.1",
            "fe80::1",
            "fd00:ec2::254",
            "64:ff9b::a9fe:a9fe",
            "2002:7f00:1::",
            "2001::1",
            "ff02::1",
        ] {
            assert_eq!(decide(&["a.example"], "a.example:80", &[address]), None, "{address}");
            assert_eq!(
                decide(&["a.example"], "a.example:80", &[address, "1.1.1.1"]).unwrap(),
                "1.1.1.1"
            );
            assert!(
                decide(&["a.example", address], "a.example:80", &[address]).is_some(),
                "{address}"
            );
        }
        for address in ["172.32.0.1", "100.128.0.1", "2606:4700::1111", "64:ff9b::808:808"] {
            assert!(decide(&["a.example"], "a.example:80", &[address]).is_some(), "{address}");
        }
        for spelling in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"] {
            let target = format!("{spelling}:80");
            assert_eq!(decide(&["localhost", "127.0.0.1:81"], &target, &[]), None);
            assert_eq!(decide(&["127.0.0.1:80"], &target, &[]).unwrap(), "127.0.0.1");
        }
    }
}
