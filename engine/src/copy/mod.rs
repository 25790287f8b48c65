//! Copying the host's files into a sandbox, and a sandbox's files to the host.
//!
//! Both work as `docker cp` does for a file: it goes into the target if that is a folder or ends in
//! a slash, and otherwise becomes the target. A folder always becomes the target, and is merged
//! with what is there.
//!
//! ```no_run
//! use thawbox::copy::{CopyIn, CopyOut, Exclude};
//! use thawbox::{Command, Sandbox, Template, Transfer};
//!
//! let template = Template::open("default")?;
//! let mut inputs = CopyIn::new(template.settings(), thawbox::Settings::USUAL_DISK);
//! inputs.add("project", "/sandbox", &Exclude::new(["target"])?)?;
//!
//! let mut sandbox = Sandbox::start(&template)?;
//! inputs.apply(&mut sandbox, Transfer::default())?;
//! sandbox.run(Command::new("python3").arg("plot.py"))?;
//! let copied = CopyOut::new("plot.png", "results/").apply(&mut sandbox, Transfer::default())?;
//! assert!(copied.is_complete());
//! # Ok::<(), thawbox::Error>(())
//! ```

mod copied;
mod destination;
mod exclude;
#[cfg(test)]
mod hostile_lists;
mod inward;
mod outward;
mod pinned;
mod receiver;
mod target;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use thawbox_volumes::is_repository;

pub use self::copied::{Copied, Reason, Skipped};
pub use self::exclude::Exclude;
pub use self::inward::{CopyIn, Source, place_in};
pub use self::outward::CopyOut;

/// Takes each entry of a copy, with a file's content.
pub type Visit<'a> = dyn FnMut(&crate::Entry, &mut dyn std::io::Read) -> std::io::Result<()> + 'a;

/// Where the file `source` goes when it is copied to `target`.
fn place_file(source: &Path, target: &Path, target_is_folder: bool) -> PathBuf {
    match source.file_name() {
        Some(name) if target_is_folder || is_written_as_folder(target) => target.join(name),
        _ => target.to_owned(),
    }
}

fn is_written_as_folder(path: &Path) -> bool {
    matches!(path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next(), Some(b"" | b"."))
}
