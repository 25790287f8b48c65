//! Adds a program or a path that the user names.

use std::fs;
use std::path::{Path, PathBuf};

use super::collector::KERNEL_FOLDERS;
use super::search::{find_named, is_program, list};
use super::{Collector, companions, elf, rustup};
use crate::{Error, Result};

/// A program that was added because the user asked for it or for its package.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// Where it is in the tree.
    pub path: PathBuf,
    /// Whether it is what the user named, and not just one of a package's commands.
    pub is_main: bool,
}

impl Collector {
    /// Adds a program with what it needs to work, or a file or folder at the path it has on the host.
    ///
    /// A name without a slash is looked up in this process's `PATH`. What is named replaces an older
    /// copy in the tree. Links inside a folder stay links, and what they lead to is not added.
    pub fn add(&mut self, program_or_path: impl AsRef<Path>) -> Result<Option<Program>> {
        let path = rustup::resolve(find_named(program_or_path.as_ref())?)?;
        let real = path.canonicalize().map_err(Error::host(&path))?;
        if real.parent().is_none() || KERNEL_FOLDERS.iter().any(|folder| real.starts_with(folder)) {
            let reason =
                "the host's root, /dev, /proc and /sys cannot be copied; name what you need";
            return Err(Error::Path { path, reason });
        }
        if !real.is_dir() && !real.is_file() {
            return Err(Error::Path { path, reason: "it is not a regular file or a folder" });
        }
        let is_program = is_program(&real);
        if is_program && companions::family(&path) == "python" {
            let path = self.add_python(&path)?.executable().into();
            return Ok(Some(Program { path, is_main: true }));
        }
        if is_program && path.parent().is_some_and(|folder| folder.ends_with("shims")) {
            return Err(Error::Shim(path));
        }
        self.mirror(&path)?;
        self.add_exactly(real)?;
        if is_program {
            let added = self.add_command(&path)?;
            self.add_companions(&path, &added.real)?;
            if let Some(interpreter) = added.interpreter {
                let real = self.mirror(&interpreter)?;
                self.add_companions(&interpreter, &real)?;
            }
        }
        // A library, or a data file from a file system without modes, may be marked as executable too.
        let is_command = is_program && elf::inspect(&path).is_ok_and(|it| it.is_command());
        Ok(is_command.then_some(Program { path, is_main: true }))
    }

    fn add_exactly(&mut self, root: PathBuf) -> Result<()> {
        let mut files = Vec::new();
        let mut pending = vec![root];
        while let Some(path) = pending.pop() {
            let status = fs::symlink_metadata(&path).map_err(Error::host(&path))?;
            if status.is_dir() {
                pending.extend(list(&path)?.into_iter().map(|name| path.join(name)));
                if self.tree.get(&path).is_some_and(|node| node.is_folder()) {
                    continue;
                }
            }
            self.put(&path, &status, &path)?;
            files.extend(status.is_file().then_some(path));
        }
        files.iter().try_for_each(|file| self.add_available_libraries(file, None))
    }
}
