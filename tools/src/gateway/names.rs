//! Tells the guest's resolver whether a name is allowed. Nothing is looked up for that.

use std::io::Write;

use serde_json::json;
use thawbox::tools::{Caller, Refusal};

use super::request::Guest;
use crate::network::Allowed;

/// The name follows this path. No tool's name begins with a dot.
pub const PATH: &str = "/.names/";

pub fn serve(guest: &Guest, name: &str, allowed: &Allowed, caller: &Caller) -> Result<(), Refusal> {
    if !allowed.has_name(name) {
        let refusal = Refusal::forbidden(format!("{name} is not in the policy's [network] allow"));
        return Err(caller.refuse("network", json!({"method": "LOOKUP", "host": name}), refusal));
    }
    let answer = b"HTTP/1.1 200 Allowed\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
    (&guest.connection).write_all(answer).map_err(Refusal::failed)
}
