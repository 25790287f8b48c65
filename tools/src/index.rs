//! The network of a sandbox in which pip installs a template's packages.

use thawbox::Tools;
use thawbox::image::host::SandboxedPip;
use url::Url;

use crate::gateway::Gateway;
use crate::network::{Allowed, Target};

/// Lets a sandbox reach the package indexes that `pip` is to use, and nothing else.
///
/// An index that the user has chosen may be on a private network. One that a requirements file
/// names must have a public address.
pub fn reach_index(pip: &SandboxedPip) -> Tools {
    let (mut tools, mut gateway) = (Tools::new(), Gateway::default());
    let resolve = |url: &Url| url.socket_addrs(|| None).unwrap_or_default();
    gateway.allow(Allowed::new(targets(&pip.urls, &pip.listed_urls, resolve)));
    gateway.install(&mut tools);
    tools
}

fn targets(
    chosen: &[String],
    listed: &[String],
    resolve: impl Fn(&Url) -> Vec<std::net::SocketAddr>,
) -> Vec<Target> {
    let parse = |urls: &[String]| Vec::from_iter(urls.iter().flat_map(|url| Url::parse(url)));
    let (chosen, listed) = (parse(chosen), parse(listed));
    let name = |url: &Url| Some(format!("{}:{}", url.domain()?, url.port_or_known_default()?));
    let names = chosen.iter().chain(&listed).filter_map(name);
    let names = names.flat_map(|name| name.parse::<Target>()).filter(Target::is_one_name);
    let addresses = chosen.iter().flat_map(resolve).flat_map(|it| it.to_string().parse());
    names.chain(addresses).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chosen_index_can_be_at_a_private_address() {
        let listed = [
            "https://a.example/x",
            "http://127.0.0.1:5432",
            "http://0x7f.1/",
            "x://10.0.0.1:1",
            "https://*.com/",
        ];
        let resolve = |_: &Url| vec!["10.0.0.5:8080".parse().unwrap()];
        let found = targets(&["http://own.example:8080/".into()], &listed.map(Into::into), resolve);
        let expected = ["own.example:8080", "a.example:443", "10.0.0.5:8080"];
        assert_eq!(found, expected.map(|it| it.parse().unwrap()));
    }
}
