//! Builds templates in cached steps, from a [`Dockerfile`] or from a caller's own list.
//!
//! ```no_run
//! use thawbox::{Recipe, Store};
//! use thawbox_builder::{Builder, Context, Dockerfile, Inputs, Options};
//!
//! let store = Store::from_env()?;
//! let dockerfile = Dockerfile::parse("Dockerfile", b"FROM template:default\nRUN date >/built")?;
//! let inputs = Inputs::new(Context::open(".".as_ref(), None)?);
//! let mut quiet = |_: thawbox_builder::Event| {};
//! let content = dockerfile.build(&inputs, &mut Builder::new(&store, Options::default(), &mut quiet))?;
//! Recipe::default().build_on(content, &store, "dated", None, &mut |_| {})?;
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! Between steps the files are a tree in memory or an image in the store, and never files of the
//! host's. Commands run only in sandboxes.

#![forbid(unsafe_code)]

// Each uses only those above it.

mod pattern;

mod files;

mod steps;

mod dockerfile;

pub use dockerfile::{Dockerfile, Inputs, Origin};
pub use files::{Context, Files, Mode, Selection};
pub use steps::{Base, Builder, Destination, Event, Options, Run, Variables, cancel_with};

use thawbox::Error;

/// For input that cannot be built.
fn refusal(reason: impl Into<String>) -> Error {
    Error::InvalidInput(reason.into())
}

/// Text as an editor may have saved it: with a byte order mark, and with any kind of line ends.
fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") }
}
