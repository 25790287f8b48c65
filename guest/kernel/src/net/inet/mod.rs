//! TCP and UDP over IPv4 and IPv6, on loopback and through a gateway.
//!
//! An IPv4 address is always held as one, even by an IPv6 socket, whose program sees it mapped.

mod address;
mod connection;
mod cork;
mod gateway;
mod listener;
mod ports;
mod tcp;
mod udp;

pub use address::{Route, as_v6, encode, parse};
pub use gateway::{
    Gateway, OUTER_ADDRESSES, Query, Stray, has_gateway, is_own, leads_outside, set_gateway,
};
pub use ports::{EPHEMERAL, FIRST_UNPRIVILEGED};
pub use tcp::Tcp;
pub use udp::Udp;
