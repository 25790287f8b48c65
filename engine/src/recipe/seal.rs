//! Runs a recipe's commands, and makes their changes to files part of the image.
//!
//! The commands are not trusted. What the guest reports only ever changes a tree in memory, where
//! no path or link can reach the host.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use thawbox_image::{Content, Kind, Metadata, Node, Spool, Timestamp, Tree};

use super::Recipe;
use crate::template::{Base, Origin};
use crate::{
    Command, Entry, EntryKind, Error, Outcome, Output, Progress, Result, Sandbox, Stdio, Transfer,
};

/// Memory bounds a sound guest's files, but not its sparse ones, nor a hostile guest's claims.
const MAX_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: u64 = 1_000_000;

/// The tree of `draft` after the commands. New content is kept in a nameless file in `scratch`.
pub fn run_and_seal(
    recipe: &Recipe,
    draft: &Arc<Base>,
    scratch: &Path,
    output: Option<BorrowedFd>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Tree> {
    let memory = draft.settings().memory;
    let mut sandbox = Sandbox::around(draft.boot(memory)?, Origin::booted(draft, memory));
    for text in &recipe.commands {
        progress(Progress::Running(text));
        let sink = || output.map_or(Output::Capture, Output::Fd);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--", text]).timeout(recipe.timeout);
        let report = sandbox.run_with(&command, Stdio::default().stdout(sink()).stderr(sink()))?;
        if report.outcome != Outcome::Exited(0) {
            let reason = report.explain();
            return Err(Error::Step { command: text.clone(), outcome: report.outcome, reason });
        }
    }
    seal(&mut sandbox, draft.tree()?, scratch)
}

/// Does to `tree`, which is that of the sandbox's image, what has been done to its files.
pub fn seal(sandbox: &mut Sandbox, mut tree: Tree, scratch: &Path) -> Result<Tree> {
    let mut spool =
        Spool::new(tempfile::tempfile_in(scratch).map_err(Error::file("write in", scratch))?);
    let (mut bytes, mut entries) = (0_u64, 0);
    sandbox.export("/", Transfer::default().changes_only(), |entry, content| {
        if let EntryKind::File { size } = entry.kind {
            bytes = bytes.saturating_add(size);
        }
        entries += 1;
        if bytes > MAX_BYTES || entries > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "the commands left more than {}G or {MAX_ENTRIES} files; have them remove some",
                MAX_BYTES >> 30
            )));
        }
        let store = || spool.append(content).map_err(Error::file("write in", scratch));
        apply_entry(&mut tree, Path::new("/"), entry, store).map_err(io::Error::other)
    })?;
    Ok(tree)
}

/// Does to `tree` what one entry of an archive rooted at `root` says.
pub fn apply_entry(
    tree: &mut Tree,
    root: &Path,
    entry: &Entry,
    content: impl FnOnce() -> Result<Content>,
) -> Result<()> {
    let path = root.join(OsStr::from_bytes(&entry.path));
    let kind = match &entry.kind {
        EntryKind::Folder => Kind::Folder,
        EntryKind::File { .. } => Kind::File(content()?),
        EntryKind::Symlink { target } => Kind::Symlink(OsStr::from_bytes(target).into()),
        EntryKind::Fifo => Kind::Fifo,
        EntryKind::HardLink { target } => {
            return Ok(tree.hard_link(root.join(OsStr::from_bytes(target)), path)?);
        }
        EntryKind::Removed => {
            tree.remove(path);
            return Ok(());
        }
    };
    let modified = Timestamp::from_nanoseconds(entry.modified);
    let metadata = Metadata { mode: entry.mode & 0o7777, uid: entry.uid, gid: entry.gid, modified };
    Ok(tree.insert(path, Node { kind, metadata })?)
}
