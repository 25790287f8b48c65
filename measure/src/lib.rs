//! What `thawbox bench` does: it times sandboxes beside their peers, and reports it.
//!
//! A [`Plan`] is [`run()`] to give [`Results`], which [`output`] renders and [`compare`] sets beside
//! others. `docs/benchmarks.md` has the method.
//!
//! ```no_run
//! use std::sync::atomic::AtomicBool;
//! use thawbox_measure::{Part, Plan};
//!
//! let mut plan = Plan::new(thawbox::Store::from_env()?, "thawbox".into());
//! plan.parts = Some(vec![Part::Starts]);
//! let results = thawbox_measure::run(&plan, &AtomicBool::new(false), &mut |_| {})?;
//! print!("{}", thawbox_measure::output::text(&results));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod changes;
pub mod compare;
mod cores;
mod error;
mod free_memory;
mod host;
mod inputs;
mod job;
pub mod output;
pub mod page_cache;
mod parts;
mod peer;
mod plan;
mod process;
pub mod programs;
mod ratios;
mod results;
mod run;
mod sampling;
mod session;
mod stage;
mod statistics;
mod subject;
mod transient;
mod way;
mod work;
mod workdir;
mod workloads;

pub use changes::Changes;
pub use error::{Error, Failure, Result};
pub use free_memory::{free_memory, settled_free_memory};
pub use host::Host;
pub use inputs::Inputs;
pub use peer::Peer;
pub use plan::{FirecrackerSnapshot, Plan};
pub use process::process;
pub use ratios::Pair;
pub use results::{Cache, Cost, Key, Omission, Part, Phase, Profile, Results, Series, Unit};
pub use run::{Progress, run};
pub use stage::enter_stage;
pub use statistics::Summary;
pub use subject::{ForkServer, firecracker};
pub use way::Way;
pub use work::Work;
pub use workdir::Workdir;
