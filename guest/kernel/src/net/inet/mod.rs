//! TCP and UDP over IPv4 and IPv6, on loopback alone.
//!
//! An IPv4 address is always held as one, even by an IPv6 socket, whose program sees it mapped.

mod address;
mod connection;
mod listener;
mod ports;
mod stray;
mod tcp;
mod udp;

pub use address::{as_v6, encode, parse};
pub use ports::EPHEMERAL;
pub use stray::{Stray, catch_strays};
pub use tcp::Tcp;
pub use udp::Udp;
