//! A sandbox's `network`, as clients write and read it.

use std::collections::BTreeMap;

use axum::http::{StatusCode, uri::Authority};
use serde::Deserialize;
use serde_json::{Value, json};

use super::lifecycle::{is_set, step};
use crate::failure::{Failure, Result};
use crate::network::{Egress, Rules, Target};
use crate::request::{App, Id, Json};
use crate::service::Service;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wanted {
    allow_out: Option<Vec<Target>>,
    deny_out: Option<Vec<Target>>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    mask_request_host: Option<String>,
    /// A rule that was ignored could leave open what its client takes to be shut.
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Wanted {
    /// `allows_internet` is what a request to create a sandbox says beside these.
    pub fn into_rules(self, allows_internet: Option<bool>, service: &Service) -> Result<Rules> {
        let refuse = |what: &str, instead| Err(Failure::unsupported(&format!("`{what}`"), instead));
        if let Some((name, _)) = self.others.iter().find(|(_, value)| is_set(value)) {
            let instead = "a sandbox's `network` can only narrow the server's --policy";
            return refuse(&format!("network.{name}"), instead);
        } else if self.allow_public_traffic == Some(true) {
            let instead = "no port is public, so leave it out and send the sandbox's token";
            return refuse("network.allowPublicTraffic: true", instead);
        } else if self.expose_localhost_ports == Some(false) {
            let instead = "ports are reached from the guest's own loopback";
            return refuse("network.exposeLocalhostPorts: false", instead);
        }
        let host_mask = self.mask_request_host.filter(|mask| !mask.is_empty());
        let is_host = |mask: &String| {
            mask.len() < 512
                && !mask.contains('@')
                && mask.replace("${PORT}", "1").parse::<Authority>().is_ok()
        };
        if !host_mask.as_ref().is_none_or(is_host) {
            return Err(Failure::invalid(
                "`maskRequestHost` must be a host, such as localhost:${PORT}",
            ));
        }
        let egress = Egress {
            allow: self.allow_out.unwrap_or_default(),
            deny: self.deny_out.unwrap_or_default(),
            is_offline: [allows_internet, self.allows_internet].contains(&Some(false)),
        };
        egress.check(service.config.tools.as_ref())?;
        Ok(Rules { egress, is_private: self.allow_public_traffic == Some(false), host_mask })
    }
}

/// Replaces the rules for what the sandbox connects to.
pub async fn update(service: App, Id(id): Id, Json(wanted): Json<Wanted>) -> Result<StatusCode> {
    let Rules { egress, is_private: false, host_mask: None } = wanted.into_rules(None, &service)?
    else {
        let message = "`allowPublicTraffic` and `maskRequestHost` are set when a sandbox is made";
        return Err(Failure::invalid(message));
    };
    let change = |service: &Service, sandbox: &_| service.set_egress(sandbox, egress);
    step(service.0, &id, change).await.and(Ok(StatusCode::NO_CONTENT))
}

/// No port is public, whatever was asked for.
pub fn describe(Rules { egress, host_mask, .. }: &Rules) -> Value {
    let mut described =
        json!({"allowOut": egress.allow, "denyOut": egress.deny, "allowPublicTraffic": false});
    host_mask.iter().for_each(|mask| described["maskRequestHost"] = mask.as_str().into());
    described
}
