//! Pseudo-terminals.
//!
//! A [`Terminal`] has two sides. What is written to the *master* is typed, and what is read from it
//! is shown; programs use the *slave*. Between them stands the [`discipline`], which is plain data
//! and knows nothing of files or processes. [`control`] ties a terminal to a session, and a
//! [`Console`] is a terminal whose master is the host.

mod console;
mod control;
pub mod devices;
mod discipline;
mod end;
mod ioctl;
mod settings;
mod terminal;

pub use console::Console;
pub use control::Attachment;
pub use end::End;
pub use terminal::{Terminal, WindowSize};
