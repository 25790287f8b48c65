//! One entry of `allowOut` or `denyOut`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    /// As the client wrote it.
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    /// `0.0.0.0/0` is the clients' word for all traffic, so it covers IPv6 too.
    Everything,
    Addresses(IpNet),
    /// In lower case. With `*.` before it, it stands for the names below it.
    Name(String),
}

impl Target {
    pub fn is_everything(&self) -> bool {
        self.kind == Kind::Everything
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Name(_))
    }

    pub fn has_name(&self, name: &str) -> bool {
        let Kind::Name(own) = &self.kind else { return false };
        own.strip_prefix('*').map_or(own == name, |ending| name.ends_with(ending))
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        match &self.kind {
            Kind::Everything => true,
            Kind::Addresses(range) => range.contains(&address.to_canonical()),
            Kind::Name(_) => false,
        }
    }

    /// Whether it has `address`, or the IPv4 address to which NAT64 takes that.
    pub fn leads_to(&self, address: IpAddr) -> bool {
        let translated = match address {
            IpAddr::V6(address) if address.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
                Ipv4Addr::from_bits(address.to_bits() as u32).into()
            }
            _ => address,
        };
        self.has_address(address) || self.has_address(translated)
    }

    /// Whether it has any of what a host on the policy's list stands for.
    pub fn overlaps(&self, host: &Self) -> bool {
        match (&self.kind, &host.kind) {
            (Kind::Everything, _) => true,
            (Kind::Name(own), Kind::Name(name)) => self.has_name(name) || host.has_name(own),
            (_, Kind::Addresses(range)) => self.has_address(range.addr()),
            _ => false,
        }
    }
}

impl TryFrom<String> for Target {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(&text).to_ascii_lowercase();
        let is_label = |label: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            (1..64).contains(&label.len()) && label.bytes().all(is_plain)
        };
        // A last label of digits is a mistyped address.
        let is_name = name.len() < 256
            && name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label)
            && name.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_err());
        let kind = match text.parse().or(text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) if IpNet::prefix_len(&range) == 0 => Kind::Everything,
            Ok(range) => Kind::Addresses(canonical(range)),
            Err(_) if is_name => Kind::Name(name),
            Err(_) => {
                let usage = "write 10.0.0.5, 10.0.0.0/8, pypi.org or *.example.com";
                return Err(format!("{text:?} is no address, range or name; {usage}"));
            }
        };
        Ok(Self { text, kind })
    }
}

/// Addresses are compared as IPv4's if they are those, written in IPv6.
fn canonical(range: IpNet) -> IpNet {
    let length =
        range.prefix_len().checked_sub(96).filter(|_| range.addr().to_canonical().is_ipv4());
    length.and_then(|length| IpNet::new(range.addr().to_canonical(), length).ok()).unwrap_or(range)
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.text
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
