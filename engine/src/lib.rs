//! Runs untrusted programs in fresh KVM micro-VMs, restored from a snapshot.
//!
//! A [`Template`] is a root file system and snapshots of the guest. A [`Sandbox`] is one VM made
//! from it, which runs [`Command`]s and is then thrown away. A [`Pool`] rewinds its VMs instead,
//! which is quicker and leaves them as fresh. The calls that run commands and reach files are
//! those of [`Session`], which a sandbox derefs to.
//!
//! ```no_run
//! use thawbox::{Command, Outcome, Pool, PoolOptions, Sandbox, Template};
//!
//! let template = Template::open("default")?;
//! let mut sandbox = Sandbox::start(&template)?;
//! let report = sandbox.run(Command::new("seq").arg("2"))?;
//! assert_eq!(report.outcome, Outcome::Exited(0));
//! assert_eq!(report.stdout, b"1\n2\n");
//!
//! let pool = Pool::new(&template, PoolOptions::default())?;
//! assert_eq!(pool.run(&Command::code("print(1 + 1)"))?.stdout, b"2\n");
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! From async code, use [`Pool::run_async`]. A guest reaches the host only through [`tools`].
//!
//! Unless it is [shared](Sandbox::share), a guest runs only inside calls to its sandbox, on the
//! caller's thread. No signal handler is installed: during such a call the thread blocks `SIGURG`
//! and uses it to stop the guest.
//! Nothing is set for the whole process, unless it asks to enter a [`Jail`]. A program that cannot
//! be jailed itself can keep its guests in jailed [`Workers`].
//!
//! With `THAWBOX_TRACE=1`, the time of each phase and the guest kernel's log go to standard error.

// The tests count what is allocated, which takes an allocator of their own.
#![cfg_attr(not(test), forbid(unsafe_code))]

// Each group uses only itself and those above it.

mod error;
mod jailed;
mod kernel;
mod options;
mod outcome;
mod runtime;
mod settings;
mod thread_pool;
mod volume;

mod confine;
mod connection;
pub mod doctor;
mod ports;
pub mod tools;

mod any_vm;
mod link;
mod worker;

pub mod copy;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod session;
mod task;

mod template;

mod sandbox;

mod jail;
mod pool;
mod recipe;
#[cfg(test)]
mod tests;

pub use abi::archive::{Entry, Kind as EntryKind};
pub use abi::message::TerminalSize;
pub use abi::volume::Mode as VolumeMode;
pub use abi::watch::{ChangeKind, FileChange};
pub use connection::Connection;
pub use error::{Error, Result};
pub use jail::Jail;
pub use options::Options;
pub use outcome::Outcome;
pub use pool::{Pool, PoolOptions, PoolStats, Ticket};
pub use ports::PortMapping;
pub use recipe::Recipe;
pub use runtime::Runtime;
pub use sandbox::{PresentUse, Sandbox, SharedSandbox, View};
pub use session::{
    ArchiveWriter, ColdReason, Command, Handle, Input, InputWriter, Killed, NoSpace, Output,
    PageOwner, Report, Session, Stats, Stdio, Transfer, Warmth, Watcher,
};
pub use settings::Settings;
pub use task::Task;
pub use template::{
    Details, ImageLayer, Info, Progress, Step, StepKey, StepSandbox, Store, Template,
};
pub use thawbox_image as image;
pub use thawbox_snapshotter as snapshotter;
use thawbox_sys::lock;
use thawbox_vm::trace;
pub use thawbox_vm::{Restore, RestoreMode, UnknownRestoreMode, printable};
pub use tools::Tools;
pub use volume::Volume;
pub use worker::{Exemption, Member, WorkerGroup, Workers, serve_pool};

/// The manual's Rust examples, as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/guides/embed.md")]
    mod embed {}
    #[doc = include_str!("../../docs/jail.md")]
    mod jail {}
    #[doc = include_str!("../../docs/library.md")]
    mod library {}
    #[doc = include_str!("../../docs/ports.md")]
    mod ports {}
    #[doc = include_str!("../../docs/restore.md")]
    mod restore {}
    #[doc = include_str!("../../docs/volumes.md")]
    mod volumes {}
}
