//! Where work runs on the host.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

/// A folder that is emptied after each run, since a sandbox starts in an empty one. For work that
/// leaves nothing there, that costs far less than a new folder does.
pub struct Workdir(TempDir);

impl Workdir {
    /// A new one in `parent`, which is removed when this is dropped.
    pub fn new_in(parent: impl AsRef<Path>) -> io::Result<Self> {
        TempDir::new_in(parent).map(Self)
    }

    /// Makes it the working directory and the home of `command`.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.0).env("HOME", self.0.path())
    }

    /// Removes all that is in it.
    pub fn clear(&self) -> io::Result<()> {
        clear(self.0.path())
    }
}

/// Removes all that is in `folder`.
pub fn clear(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => fs::remove_dir_all(entry.path()),
            false => fs::remove_file(entry.path()),
        }
    })
}
