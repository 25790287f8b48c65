//! The policy file: tools for SQL, email, HTTP and host commands, and a proxy to named hosts.
//!
//! ```no_run
//! use thawbox::{Pool, PoolOptions, Template};
//!
//! let tools = thawbox_tools::load("policy.toml")?;
//! let pool = Pool::new(&Template::open("default")?, PoolOptions::default().tools(tools))?;
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! A tool that uses TLS makes `ring` the process's provider for `rustls`, unless it has one.

#![forbid(unsafe_code)]

mod command;
mod email;
mod gateway;
mod http;
mod index;
mod load;
mod network;
mod policy;
mod sql;

pub use index::reach_index;
pub use load::load;
pub use policy::Error;

fn percent_decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}
