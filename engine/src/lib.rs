//! Runs untrusted programs in fresh KVM micro-VMs, restored from a snapshot.
//!
//! A [`Template`] is a root file system and snapshots of the guest. A [`Sandbox`] is one VM made
//! from it, which runs [`Command`]s and is then thrown away. A [`Pool`] rewinds its VMs instead,
//! which is quicker and leaves them as fresh.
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

pub mod copy;
pub mod doctor;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod jail;
mod kernel;
mod link;
mod pool;
mod recipe;
mod runtime;
mod sandbox;
mod task;
mod template;
#[cfg(test)]
mod tests;
pub mod tools;
mod trace;
mod vm;
mod worker;

pub use abi::archive::{Entry, Kind as EntryKind};
pub use abi::message::TerminalSize;
pub use error::{Error, Result, printable};
pub use jail::Jail;
pub use pool::{Pool, PoolOptions, PoolStats, Ticket};
pub use recipe::Recipe;
pub use runtime::Runtime;
pub use sandbox::{
    ArchiveWriter, ColdReason, Command, Connection, Handle, Input, InputWriter, Killed, Options,
    Outcome, Output, PageOwner, Report, Restore, RestoreMode, Sandbox, SharedSandbox, Stats, Stdio,
    Transfer, UnknownRestoreMode, Warmth,
};
pub use task::Task;
pub use template::{Details, ImageLayer, Info, Progress, Settings, Store, Template};
pub use thawbox_image as image;
pub use thawbox_snapshotter as snapshotter;
pub use tools::Tools;
pub use worker::{Workers, serve_pool};

/// No update under this crate's locks can panic half way, so a poisoned one is as good as any.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
