//! A client's `network` rules for one sandbox. They only ever take away from the operator's policy:
//! the proxy asks the policy first, and then these.

mod target;

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use thawbox::Tools;
use thawbox::tools::{Destination, Refusal, Restriction};

pub use self::target::Target;
use crate::failure::{Failure, Result};
use crate::lock;

/// The lists are searched for each piece of a connection's data.
const MAX_TARGETS: usize = 1000;

/// Clones share it, so that a change reaches the sandbox's tools and their open connections.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Network(Arc<Mutex<Rules>>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub egress: Egress,
    /// Its ports need its token or the key, even from the server's own user.
    pub is_private: bool,
    /// The `Host` that its ports see, with `${PORT}` for the port.
    pub host_mask: Option<String>,
}

/// What a sandbox may connect to: all but what is denied, unless that is allowed too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Egress {
    pub allow: Vec<Target>,
    pub deny: Vec<Target>,
    /// It stands for a denial of every address.
    pub is_offline: bool,
}

impl Network {
    pub fn new(rules: Rules) -> Self {
        Self(Arc::new(rules.into()))
    }

    pub fn rules(&self) -> Rules {
        lock(&self.0).clone()
    }

    pub fn is_default(&self) -> bool {
        *lock(&self.0) == Rules::default()
    }

    pub fn is_private(&self) -> bool {
        lock(&self.0).is_private
    }

    pub fn host_for(&self, port: u16) -> Option<String> {
        lock(&self.0).host_mask.as_ref().map(|mask| mask.replace("${PORT}", &port.to_string()))
    }

    pub fn set_egress(&self, egress: Egress) {
        lock(&self.0).egress = egress;
    }

    /// The operator's tools, as this sandbox has them.
    pub fn narrow(&self, tools: &Tools) -> Tools {
        tools.clone().restrict(Arc::new(self.clone())).clone()
    }
}

impl Restriction for Network {
    fn check(&self, destination: Destination) -> Result<(), Refusal> {
        let what = match destination {
            _ if lock(&self.0).egress.allows(destination) => return Ok(()),
            Destination::Tool(name) => {
                format!("the tool {name}, since it could reach what they deny")
            }
            Destination::Name(name) => name.into(),
            Destination::Address(address, _) => address.to_string(),
        };
        Err(Refusal::forbidden(format!("this sandbox's network rules deny {what}")))
    }
}

impl Egress {
    /// Refuses rules that could not be kept, or that ask for more than the operator's `tools` give.
    pub fn check(&self, tools: Option<&Tools>) -> Result<()> {
        let listed = tools.iter().flat_map(|tools| tools.hosts());
        let listed = Vec::from_iter(listed.flat_map(|host| Target::try_from(host.clone())));
        let is_beyond = |wanted: &&Target| !listed.iter().any(|host| wanted.overlaps(host));
        let complaint = if self.allow.len() + self.deny.len() > MAX_TARGETS {
            format!("`allowOut` and `denyOut` can have {MAX_TARGETS} entries in all")
        } else if let Some(name) = self.deny.iter().find(|it| it.is_name()) {
            format!("`denyOut` takes addresses, not {name}; deny 0.0.0.0/0, and allow names")
        } else if let Some(target) = self.allow.iter().find(is_beyond) {
            format!(
                "`allowOut` has {target}, which the server's --policy does not list; a client can \
                 only narrow that policy"
            )
        } else {
            return Ok(());
        };
        Err(Failure::invalid(complaint))
    }

    fn allows(&self, destination: Destination) -> bool {
        let has = |list: &[Target], test: &dyn Fn(&Target) -> bool| list.iter().any(test);
        match destination {
            // The server cannot tell where a tool connects.
            Destination::Tool(_) => {
                !self.is_offline && self.deny.is_empty() || has(&self.allow, &Target::is_everything)
            }
            // Even a lookup would carry a name out of the host.
            Destination::Name(name) => {
                has(&self.allow, &|it| it.has_name(name) || it.is_everything())
                    || !self.is_offline && !has(&self.deny, &Target::is_everything)
            }
            Destination::Address(address, name) => {
                let is_meant = |it: &Target| {
                    it.has_address(address) || name.is_some_and(|name| it.has_name(name))
                };
                has(&self.allow, &is_meant)
                    || !self.is_offline && !has(&self.deny, &|it| it.leads_to(address))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn egress(allow: &[&str], deny: &[&str]) -> Egress {
        let parse =
            |all: &[&str]| all.iter().map(|it| it.to_string().try_into().unwrap()).collect();
        Egress { allow: parse(allow), deny: parse(deny), is_offline: false }
    }

    fn reaches(egress: &Egress, address: &str, name: Option<&str>) -> bool {
        name.is_none_or(|name| egress.allows(Destination::Name(name)))
            && egress.allows(Destination::Address(address.parse().unwrap(), name))
    }

    #[test]
    fn an_address_is_denied_in_every_spelling_and_under_any_name() {
        let rules = egress(&["192.0.2.7"], &["192.0.2.0/24"]);
        for address in ["192.0.2.1", "::ffff:192.0.2.1", "64:ff9b::c000:201"] {
            assert!(!reaches(&rules, address, None) && !reaches(&rules, address, Some("a.test")));
        }
        assert!(reaches(&rules, "192.0.2.7", None) && reaches(&rules, "192.0.3.1", Some("a.test")));
        assert!(!rules.allows(Destination::Tool("mail")));
    }

    #[test]
    fn denying_all_covers_ipv6_and_lookups() {
        let allow = ["A.test.", "*.b.test"];
        for rules in
            [egress(&allow, &["0.0.0.0/0"]), Egress { is_offline: true, ..egress(&allow, &[]) }]
        {
            assert!(!reaches(&rules, "2001:db8::1", None));
            for name in ["a.test", "x.y.b.test"] {
                assert!(reaches(&rules, "2001:db8::1", Some(name)), "{name}");
            }
            for name in ["b.test", "xb.test", "x.a.test"] {
                assert!(!rules.allows(Destination::Name(name)), "{name}");
            }
        }
    }

    #[test]
    fn only_what_the_policy_lists_can_be_allowed() {
        let mut tools = Tools::new();
        for host in ["pypi.org", "*.a.test", "10.0.0.5", "::1"] {
            tools.declare_host(host.into());
        }
        for fine in
            ["pypi.org", "*.org", "x.a.test", "*.x.a.test", "10.0.0.0/8", "::1", "0.0.0.0/0"]
        {
            assert!(egress(&[fine], &[]).check(Some(&tools)).is_ok(), "{fine}");
            assert!(egress(&[fine], &[]).check(None).is_err(), "{fine}");
        }
        for beyond in ["a.test", "*.pypi.org", "10.0.0.6", "11.0.0.0/8"] {
            let refusal = egress(&[beyond], &[]).check(Some(&tools)).unwrap_err();
            assert!(refusal.message.contains(beyond), "{refusal}");
        }
    }

    #[test]
    fn a_further_denial_never_allows_more() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut address = || format!("10.{}.0.{}", random.u8(..3), random.u8(..4));
            let [a, b, c, asked] = std::array::from_fn(|_| address());
            let [a, b, c] = [a, b, c].map(|it| format!("{it}/{}", random.u8(..=32)));
            let (fewer, more) = (egress(&[&a], &[&b]), egress(&[&a], &[&b, &c]));
            for name in [None, Some("a.test")] {
                assert!(reaches(&fewer, &asked, name) || !reaches(&more, &asked, name));
            }
        }
    }
}
