//! The ways from a client to a server that runs in a guest: HTTP by name, and a tunnel for any protocol.

pub mod access;
pub mod http;
pub mod loopback;
mod pass;
mod socket;
pub mod tunnel;
