//! Tells the guest's resolver whether a name is allowed. Nothing is looked up for that.

use std::io::Write;

use serde_json::json;
use thawbox::tools::{Caller, Destination, Refusal};

use super::request::Guest;
use crate::network::Allowed;

/// The name follows this path. No tool's name begins with a dot.
pub const PATH: &str = "/.names/";

pub fn serve(guest: &Guest, name: &str, allowed: &Allowed, caller: &Caller) -> Result<(), Refusal> {
    let decision = match allowed.has_name(name) {
        true => caller.may_reach(Destination::Name(&name.trim_end_matches('.').to_lowercase())),
        false => Err(Refusal::forbidden(format!("{name} is not in the policy's [network] allow"))),
    };
    let record = || json!({"method": "LOOKUP", "host": name});
    decision.map_err(|refusal| caller.refuse("network", record(), refusal))?;
    let answer = b"HTTP/1.1 200 Allowed\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    (&guest.connection).write_all(answer).map_err(Refusal::failed)
}
