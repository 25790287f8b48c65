//! This process's standard streams and terminal, as a run needs them, here or on a server.

pub mod blocking;
pub mod stdin;
pub mod streams;
pub mod terminal;
