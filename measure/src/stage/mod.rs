//! A sandbox's files, set out on the host so that the peers work on the same.
//!
//! The files are unpacked once. Each run then gets a mount namespace in which they are read-only,
//! but for the folders that work writes to: those are fresh copies in memory, as a sandbox's are.
//! That is [made ready](enter) before the run's clock starts.

mod enter;
mod unpack;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use thawbox::copy::CopyIn;
use thawbox::image::{Node, Tree};
use thawbox::{EntryKind, Settings};

pub use self::enter::{READY, enter_stage};
use crate::error::Attempt;
use crate::{Failure, process};

pub struct Stage {
    pub layout: Layout,
    /// The `thawbox` command, which makes each run's namespace.
    launcher: PathBuf,
    _folder: TempDir,
}

/// What the launcher is told.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// Where the files were unpacked.
    files: PathBuf,
    /// Where a run finds them.
    pub root: PathBuf,
    /// Paths below the root, with no link in them, and none below another.
    writable: Vec<PathBuf>,
    /// The sandbox's working directory and environment.
    pub workdir: PathBuf,
    pub env: BTreeMap<String, String>,
}

/// Where a command starts.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Side {
    /// With the stage as its root, in the sandbox's working directory.
    Inside,
    /// On the host, from where it sees the stage at [`Stage::root`].
    Outside,
}

impl Stage {
    /// Unpacks the files of a sandbox that has been given `copies`, into a folder in `scratch`.
    pub fn new(
        mut tree: Tree,
        settings: Settings,
        copies: &CopyIn,
        scratch: &Path,
        launcher: &Path,
    ) -> Attempt<Self> {
        let (folder, env) = (TempDir::with_prefix_in("stage-", scratch)?, settings.env);
        let workdir = Path::new("/").join(&settings.workdir);
        let copied = copies.items().iter().filter(|it| it.entries()[0].kind == EntryKind::Folder);
        let mut writable = vec![workdir.clone(), "/tmp".into()];
        for path in writable.iter().cloned().chain(["/dev", "/proc", "/sys"].map(Into::into)) {
            if tree.follow(&path).is_none() {
                tree.insert(path, Node::folder()).map_err(Failure::new)?;
            }
        }
        writable.extend(env.get("HOME").into_iter().map(Into::into).chain(["/var/tmp".into()]));
        writable.extend(copied.map(|it| workdir.join(it.guest())));
        writable.retain(|path| tree.follow(path).is_some_and(Node::is_folder));
        let resolved = writable.iter().filter_map(|path| tree.resolve(path).ok());
        let writable = outermost(resolved.filter_map(|it| Some(it.strip_prefix("/").ok()?.into())));

        let [files, root] = ["files", "root"].map(|name| folder.path().join(name));
        unpack::unpack(&tree, &files)?;
        fs::create_dir(&root)?;
        let layout = Layout { files, root, writable, workdir, env };
        Ok(Self { layout, launcher: launcher.into(), _folder: folder })
    }

    /// A launcher, which takes the program and its arguments. It prints [`READY`], waits for a byte,
    /// and then becomes that program, with the sandbox's environment.
    pub fn command(&self, side: Side) -> io::Result<Command> {
        let mut command = process(&self.launcher, "/usr/bin:/bin")?;
        command.args(["bench", "stage", &serde_json::to_string(&(&self.layout, side))?, "--"]);
        Ok(command)
    }

    /// Undoes what has been written inside the stage of the process `pid`.
    pub fn reset(&self, pid: u32) -> io::Result<()> {
        let root = PathBuf::from(format!("/proc/{pid}/root"));
        self.layout.writable.iter().try_for_each(|folder| {
            crate::workdir::clear(&root.join(folder))?;
            self.layout.fill(folder, &root)
        })
    }
}

impl Layout {
    /// Copies the content of a writable folder to its place below `root`.
    fn fill(&self, folder: &Path, root: &Path) -> io::Result<()> {
        let source = self.files.join(folder);
        if fs::read_dir(&source)?.next().is_none() {
            return Ok(());
        }
        let words: [OsString; 3] = ["-aT".into(), source.into(), root.join(folder).into()];
        let copied = process("cp", "/usr/bin:/bin")?.args(words).output()?;
        let complaint = || String::from_utf8_lossy(copied.stderr.trim_ascii()).into_owned();
        if copied.status.success() { Ok(()) } else { Err(io::Error::other(complaint())) }
    }
}

/// The folders that are in no other. The root is too large to copy for each run.
fn outermost(folders: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(folders.filter(|it| it.file_name().is_some()));
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_writable_folder_is_the_root_or_in_another() {
        let folders = ["tmp", "a/b/c", "", "a/b-c", "a/b", "tmp", "a/b/d"].map(PathBuf::from);
        assert_eq!(outermost(folders.into_iter()), ["a/b", "a/b-c", "tmp"].map(PathBuf::from));
    }
}
