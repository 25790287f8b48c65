//! Signals.
//!
//! A signal that stops or ends a process does so there and then, and recalls its threads from
//! other CPUs. Only signals that are blocked or have a handler are ever pending, unless
//! their thread is [traced](crate::process::ptrace).

mod action;
mod fault;
mod handler;
mod info;
mod pending;
mod receive;
mod send;

pub use action::Action;
pub use handler::AlternateStack;
pub use info::Info;
pub use pending::{Pending, SignalSet};
pub use receive::{Interruption, ThreadSignals};
pub use send::{ARRIVALS, ProcessSignals};

/// The highest signal number.
pub const LAST: u32 = 64;
