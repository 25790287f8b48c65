//! Adds a file together with the libraries or the interpreter that it needs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::{self, Executable};
use super::search::{find_system_program, is_program, is_readable};
use super::{Collector, SEARCH_PATH};
use crate::{Error, Node, Result};

/// A program in the tree.
pub struct Added {
    /// Its path without links.
    pub real: PathBuf,
    /// What runs it, if it is a script.
    pub interpreter: Option<PathBuf>,
}

impl Collector {
    /// Adds the program at `path` so that the guest finds it by its name alone.
    pub(super) fn add_command(&mut self, path: &Path) -> Result<Added> {
        let added = self.add_executable(path)?;
        if let Some(name) = path.file_name()
            && !std::env::split_paths(SEARCH_PATH).any(|folder| folder.join(name) == path)
        {
            self.tree.insert(Path::new("/usr/local/bin").join(name), Node::symlink(path))?;
        }
        Ok(added)
    }

    /// Adds those of the system's programs with these names that it has, and that this user may read.
    pub(super) fn add_system_programs(&mut self, names: &str) -> Result<()> {
        let programs = names.split_whitespace().filter_map(find_system_program);
        programs.filter(|it| is_readable(it)).try_for_each(|it| self.add_command(&it).map(drop))
    }

    /// Adds the program at `path`, and fails if it could not run.
    pub(super) fn add_executable(&mut self, path: &Path) -> Result<Added> {
        self.add_nested_executable(path, 0)
    }

    /// Adds one of many files, such as a plug-in, with those of its libraries that the host has.
    pub(super) fn add_file(&mut self, path: &Path) -> Result<PathBuf> {
        let real = self.mirror(path)?;
        self.add_available_libraries(&real, None)?;
        Ok(real)
    }

    /// Adds the libraries that the host has for `file`, if it is a program or library. Those below
    /// `except` are left to the caller.
    pub(super) fn add_available_libraries(
        &mut self,
        file: &Path,
        except: Option<&Path>,
    ) -> Result<()> {
        let name = file.file_name().unwrap_or_default().as_bytes();
        let is_library = name.windows(3).any(|part| part == b".so") || name.ends_with(b".node");
        if (is_program(file) || is_library && file.is_file())
            && self.inspected.insert(file.to_owned())
            && let Executable::Native(linkage) = elf::inspect(file).map_err(Error::host(file))?
        {
            for library in self.libraries.closure(file, linkage).found {
                if !except.is_some_and(|folder| library.starts_with(folder)) {
                    self.mirror(&library)?;
                }
            }
        }
        Ok(())
    }

    /// Whether the guest would find a program of this name.
    pub(super) fn has_command(&self, name: &str) -> bool {
        std::env::split_paths(SEARCH_PATH)
            .any(|folder| self.tree.follow(folder.join(name)).is_some())
    }

    fn add_nested_executable(&mut self, path: &Path, depth: usize) -> Result<Added> {
        /// How many scripts Linux lets interpret one another.
        const MAX_DEPTH: usize = 4;

        let real = self.mirror(path)?;
        let lacks = |needs: &OsStr| Error::Dependency {
            program: path.to_owned(),
            needs: needs.display().to_string(),
        };
        let mut interpreter = None;
        match elf::inspect(&real).map_err(Error::host(path))? {
            Executable::Native(linkage) => {
                let closure = self.libraries.closure(&real, linkage);
                if let Some(name) = closure.missing.first() {
                    return Err(lacks(name));
                }
                for library in closure.found {
                    self.mirror(&library)?;
                }
            }
            Executable::Script(words) if !words.is_empty() => {
                let mut program = PathBuf::from(&words[0]);
                if !program.is_absolute() || !is_program(&program) || depth > MAX_DEPTH {
                    return Err(lacks(&words[0]));
                }
                self.add_nested_executable(&program, depth + 1)?;
                if let Some(name) = program_run_by_env(&words) {
                    // Version managers put a tool beside the interpreter that it was installed for.
                    let sibling = Some(path.with_file_name(name)).filter(|path| is_program(path));
                    program =
                        sibling.or_else(|| find_system_program(name)).ok_or_else(|| lacks(name))?;
                    self.add_nested_executable(&program, depth + 1)?;
                    if !self.has_command(&name.to_string_lossy()) {
                        self.add_command(&program)?;
                    }
                }
                interpreter = Some(program);
            }
            Executable::Foreign => return Err(Error::ForeignProgram(path.to_owned())),
            Executable::Script(_) | Executable::Other => {}
        }
        Ok(Added { real, interpreter })
    }
}

/// The `node` of `#!/usr/bin/env -S NAME=value node --flag`.
fn program_run_by_env(words: &[OsString]) -> Option<&OsString> {
    let (first, arguments) = words.split_first()?;
    let is_name = |word: &[u8]| !word.starts_with(b"-") && !word.contains(&b'=');
    arguments
        .iter()
        .find(|word| is_name(word.as_bytes()))
        .filter(|_| Path::new(first).ends_with("env"))
}
