//! The port on a guest's loopback that is both the `http` tools' URL and the proxy.
//!
//! The guest's kernel is one of its clients, for the programs that know of no proxy.
//!
//! A connection carries one request, so that each is decided on its own.

mod names;
mod proxy;
mod relay;
mod request;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use thawbox::tools::{Caller, Diversion, Refusal, Tool, Value};
use thawbox::{Connection, Store, Tools};

use self::request::{Guest, send_refusal};
use crate::http::{self, Endpoint};
use crate::network::Allowed;
use crate::policy::{self, Table};

/// No registered service has it, and no program picks a port this low by chance.
const PORT: u16 = 880;
const AUTHORITY: &str = "127.0.0.1:880";

/// What a guest's programs reach without the proxy.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How long either side of a connection may stand still.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// It is outside the image, so no template comes to hold it.
const ROOTS: &str = "/dev/shm/.thawbox-roots.pem";
const ROOTS_VARIABLES: [&str; 7] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

#[derive(Default)]
pub struct Gateway {
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    /// Each variable's value, and the tool that has set it.
    env: BTreeMap<String, (String, String)>,
    allowed: Allowed,
}

impl Gateway {
    /// Reads an `http` tool, and serves it below `/NAME`. Variables give the guest that URL, or a
    /// stand-in for a key.
    pub fn mount(&mut self, tool: &Table) -> policy::Result<Tool> {
        let (callable, endpoint) = http::read(tool)?;
        let name = tool.name();
        let url = format!("http://{AUTHORITY}/{name}");
        let (own, base) =
            (format!("THAWBOX_{}_URL", Tools::variable_name(name)), tool.require("base_url")?);
        self.set(own, &url, name).map_err(|reason| base.error(reason))?;
        for (key, value) in [("url_env", &*url), ("key_env", "added-by-the-host")] {
            for field in tool.items(key)? {
                self.set(field.text()?, value, name).map_err(|reason| field.error(reason))?;
            }
        }
        self.endpoints.insert(name.into(), endpoint);
        Ok(callable)
    }

    /// Were a variable set twice, the calls meant for one tool would reach the other.
    fn set(&mut self, variable: String, value: &str, tool: &str) -> Result<(), String> {
        match self.env.insert(variable.clone(), (value.into(), tool.into())) {
            Some((old, first)) if old != value => {
                Err(format!("the tools {first:?} and {tool:?} both set {variable}; rename one"))
            }
            _ => Ok(()),
        }
    }

    pub fn allow(&mut self, allowed: Allowed) {
        self.allowed = allowed;
    }

    pub fn install(self, tools: &mut Tools) {
        self.env.iter().for_each(|(name, (value, _))| _ = tools.env(name, value));
        if !self.allowed.is_empty() {
            let proxy = format!("http://{AUTHORITY}");
            let own = LOOPBACK.join(",");
            let all = [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &own)];
            for (name, value) in
                all.into_iter().flat_map(|(name, value)| in_both_cases(name, value))
            {
                tools.env(&name, &value);
            }
            tools.divert(self.diversion());
            self.allowed.hosts().for_each(|host| _ = tools.declare_host(host));
            let store = Store::from_env().ok();
            let roots = move || thawbox_tls::roots_as_pem(store.as_ref().map(Store::path));
            tools.file_on_demand(ROOTS, roots);
            ROOTS_VARIABLES.into_iter().for_each(|name| _ = tools.env(name, ROOTS));
        }
        if !self.allowed.is_empty() || !self.endpoints.is_empty() {
            tools.listen(PORT, move |connection, caller| self.serve(connection, caller));
        }
    }

    /// `no_proxy` cannot tell the host's ports of a loopback address from the guest's, so the guest's
    /// kernel does. With one that cannot, the whole address is the host's.
    fn diversion(&self) -> Diversion {
        let (mut addresses, mut fallback_env) = (self.allowed.on_loopback(), Vec::new());
        if !addresses.is_empty() {
            let own = Vec::from_iter(LOOPBACK.into_iter().filter(|it| !self.allowed.names(it)));
            fallback_env.extend(in_both_cases("no_proxy", &own.join(",")));
        }
        addresses.push((Ipv4Addr::UNSPECIFIED.into(), None));
        Diversion { proxy: PORT, addresses, fallback_env }
    }

    fn serve(&self, connection: Connection, caller: &Caller) {
        connection.set_timeout(Some(IDLE_TIMEOUT));
        let mut guest = Guest::new(connection);
        if let Err(refusal) = self.route(&mut guest, caller) {
            send_refusal(&mut guest, &refusal);
        }
    }

    fn route(&self, guest: &mut Guest, caller: &Caller) -> Result<(), Refusal> {
        loop {
            let request =
                guest.request().map_err(|it| caller.refuse("network", Value::Null, it))?;
            let Some(request) = request else { return Ok(()) };
            let target = request.head.uri().to_string();
            // A client may ask the proxy for a tool's URL.
            if request.head.method() == "CONNECT" && target == AUTHORITY {
                proxy::confirm_tunnel(guest)?;
                continue;
            }
            if let Some(name) = target.strip_prefix(names::PATH) {
                return names::serve(guest, name, &self.allowed, caller);
            }
            let own = target.strip_prefix("http://").and_then(|it| it.strip_prefix(AUTHORITY));
            return match own.unwrap_or(&target).strip_prefix('/') {
                Some(target) => {
                    let (name, rest) =
                        target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
                    relay::serve(guest, request, (name, self.endpoints.get(name)), rest, caller)
                }
                None => proxy::serve(guest, request, &self.allowed, caller),
            };
        }
    }
}

fn in_both_cases(name: &str, value: &str) -> [(String, String); 2] {
    [name.into(), name.to_ascii_uppercase()].map(|name| (name, value.into()))
}
