//! A job for a sandbox as JSON, and its result. A line of `thawbox batch` and the body of a
//! one-shot request are such jobs. This crate serves those two, and is no stable interface.

#![expect(missing_docs, reason = "docs/cli.md and the OpenAPI file describe the fields")]

mod archive;
mod content;
mod fields;
mod files;
mod job;
mod request;
mod result;
mod stats;
pub mod upload;

pub use archive::{Archive, Item};
pub use content::{Bytes, text};
pub use fields::Fields;
pub use files::{Collected, Rules, put};
pub use job::Job;
pub use request::{Event, Message, Request, Stream};
pub use result::{Limits, Object, Run, to_line, warmth};
pub use stats::Stats;
