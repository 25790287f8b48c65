//! Changing names and attributes: in the sandbox, or on the host.

mod attributes;
mod on_host;
mod own;
