//! What every front end does with a sandbox: copy in, run, collect, report.
//!
//! The command line, the server and the Python package each turn what their user wrote into a
//! [`Request`], have a [`Runner`] carry it out, and print the [`Run`]. A request is also the JSON that
//! a server is sent, so a new option is one field there and one line in the runner.
//!
//! This crate serves those three, and is no stable interface.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "docs/cli.md and the OpenAPI file describe the fields")]

mod archive;
mod bytes;
mod callback;
mod collect;
mod fields;
mod front_end;
mod job;
mod request;
mod result;
mod runner;
mod stats;
pub mod upload;

pub use self::archive::{Archive, Item};
pub use self::bytes::{Bytes, Name};
pub use self::callback::Callback;
pub use self::fields::Fields;
pub use self::front_end::FrontEnd;
pub use self::job::Job;
pub use self::request::{Event, Message, Request, Stream};
pub use self::result::{Object, Run, to_line, warmth};
pub use self::runner::{Inputs, Runner, put_file};
pub use self::stats::Stats;
