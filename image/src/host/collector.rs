//! Mirrors host files into a tree, together with what they need to run.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Access;

use super::elf::{self, Executable};
use super::libraries::Libraries;
use super::{SEARCH_PATH, loader_cache};
use crate::tree::MAX_LINKS;
use crate::{Content, Error, Kind, Metadata, Node, Result, Timestamp, Tree};

/// Where a system keeps its own programs. The user's `PATH` may lead into home folders.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/run/current-system/sw/bin"];

/// Adds host programs to a tree.
pub struct Collector {
    pub(super) tree: Tree,
    pub(super) libraries: Libraries,
    /// Host folders already mirrored. None of these paths has a link in it.
    folders: HashSet<PathBuf>,
    /// Host files whose needs have been seen to.
    inspected: HashSet<PathBuf>,
    /// The first path of each host file with several names, by device and inode number.
    hard_links: HashMap<(u64, u64), PathBuf>,
}

impl Collector {
    /// Starts from what `tree` holds.
    pub fn new(tree: Tree) -> Self {
        Self {
            tree,
            libraries: Libraries::of_host(),
            folders: HashSet::new(),
            inspected: HashSet::new(),
            hard_links: HashMap::new(),
        }
    }

    /// Writes the dynamic loader's cache for the libraries that the tree now has, and returns it.
    pub fn finish(self) -> Result<Tree> {
        let Self { mut tree, libraries: Libraries { mut cache, .. }, .. } = self;
        cache.retain(|path| tree.follow(path).is_some());
        tree.insert(loader_cache::PATH, Node::file(cache.encode()))?;
        Ok(tree)
    }

    /// Adds the program at `path`, and fails if it could not run.
    pub(super) fn add_executable(&mut self, path: &Path) -> Result<PathBuf> {
        let real = self.mirror(path)?;
        self.add_needs(&real, None)?;
        Ok(real)
    }

    /// Adds the program at `path` so that the guest finds it by its name alone.
    pub(super) fn add_command(&mut self, path: &Path) -> Result<PathBuf> {
        let real = self.add_executable(path)?;
        if let Some(name) = path.file_name()
            && !std::env::split_paths(SEARCH_PATH).any(|folder| folder.join(name) == path)
        {
            self.tree.insert(Path::new("/usr/local/bin").join(name), Node::symlink(path))?;
        }
        Ok(real)
    }

    /// Adds one of many files, such as a plug-in, with whatever the host has of its needs.
    pub(super) fn add_file(&mut self, path: &Path) -> Result<PathBuf> {
        let real = self.mirror(path)?;
        self.add_available_needs(&real, None)?;
        Ok(real)
    }

    /// Adds a folder of the system's if the host has it, but for the paths below it that `skip`
    /// picks. What its links lead to comes along; what this user cannot read does not.
    pub(super) fn add_folder(&mut self, path: &Path, skip: &dyn Fn(&Path) -> bool) -> Result<()> {
        let mut listed = HashSet::new();
        let mut pending = vec![(path.to_owned(), PathBuf::new())];
        while let Some((path, below)) = pending.pop() {
            if skip(&below) || !is_readable(&path) {
                continue;
            }
            let real = self.add_file(&path)?;
            if real.is_dir() && listed.insert(real.clone()) {
                let names = list(&real)?.into_iter();
                pending.extend(names.map(|name| (real.join(&name), below.join(&name))));
            }
        }
        Ok(())
    }

    /// Adds what the host has of the needs of `file`, if it looks like a program or library.
    /// Libraries below `except` are left to the caller.
    pub(super) fn add_available_needs(&mut self, file: &Path, except: Option<&Path>) -> Result<()> {
        let status = fs::metadata(file).map_err(Error::host(file))?;
        let name = file.file_name().unwrap_or_default().as_bytes();
        let is_library = name.windows(3).any(|part| part == b".so") || name.ends_with(b".node");
        if !status.is_file() || !(is_library || status.mode() & 0o111 != 0) {
            return Ok(());
        }
        match self.add_needs(file, except) {
            Err(Error::Dependency { .. } | Error::ForeignProgram(_)) => Ok(()),
            other => other,
        }
    }

    /// Adds the libraries or the interpreter of `file`, all that there are, before it reports one
    /// that is missing.
    fn add_needs(&mut self, file: &Path, except: Option<&Path>) -> Result<()> {
        if !self.inspected.insert(file.to_owned()) {
            return Ok(());
        }
        let lacks = |needs: &OsStr| Error::Dependency {
            program: file.to_owned(),
            needs: needs.display().to_string(),
        };
        let result = match elf::inspect(file).map_err(Error::host(file))? {
            Executable::Native(linkage) => {
                let closure = self.libraries.closure(file, linkage);
                let (found, absent): (Vec<_>, Vec<_>) =
                    closure.found.iter().partition(|path| path.is_absolute() && path.is_file());
                for library in found {
                    if !except.is_some_and(|folder| library.starts_with(folder)) {
                        self.mirror(library)?;
                    }
                }
                let absent = absent.into_iter().map(|path| path.as_os_str());
                let mut missing = absent.chain(closure.missing.iter().map(OsString::as_os_str));
                missing.next().map_or(Ok(()), |name| Err(lacks(name)))
            }
            Executable::Script(words) => {
                self.add_interpreter(&words)?.map_or(Ok(()), |name| Err(lacks(name)))
            }
            Executable::Foreign => Err(Error::ForeignProgram(file.to_owned())),
            Executable::Other => Ok(()),
        };
        if result.is_err() {
            // A lenient caller may drop this error, and a strict one must meet it again.
            self.inspected.remove(file);
        }
        result
    }

    /// Adds the interpreter that the `words` of a `#!` line name, or returns the one that is missing.
    fn add_interpreter<'a>(&mut self, words: &'a [OsString]) -> Result<Option<&'a OsStr>> {
        let Some((first, arguments)) = words.split_first() else { return Ok(None) };
        let interpreter = Path::new(first);
        if !interpreter.is_absolute() || !is_program(interpreter) {
            return Ok(Some(first));
        }
        self.add_executable(interpreter)?;
        let is_name = |word: &&OsString| {
            !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=')
        };
        if interpreter.ends_with("env")
            && let Some(name) = arguments.iter().find(is_name)
            && !self.has_command(name)
        {
            match find_system_program(name) {
                Some(path) => drop(self.add_command(&path)?),
                None => return Ok(Some(name)),
            }
        }
        Ok(None)
    }

    /// Whether the guest would find a program of this name.
    pub(super) fn has_command(&self, name: &OsStr) -> bool {
        std::env::split_paths(SEARCH_PATH)
            .any(|folder| self.tree.follow(folder.join(name)).is_some())
    }

    /// Puts the host's `path` in the tree with every folder and link on the way to it, and returns
    /// the path without links. What the tree has already stays as it is.
    pub(super) fn mirror(&mut self, path: &Path) -> Result<PathBuf> {
        let parts = |path: &Path| -> Vec<OsString> {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let mut pending = parts(path);
        let mut real = PathBuf::from("/");
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                real.pop();
                continue;
            }
            real.push(part);
            if self.folders.contains(&real) {
                continue;
            }
            let status = fs::symlink_metadata(&real).map_err(Error::host(path))?;
            if self.tree.get(&real).is_none() {
                self.put(&real, &status, &real)?;
            }
            if status.is_dir() {
                self.folders.insert(real.clone());
            } else if status.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Error::host(path)(rustix::io::Errno::LOOP.into()));
                }
                pending.extend(parts(&fs::read_link(&real).map_err(Error::host(path))?));
                real.pop();
            }
        }
        Ok(real)
    }

    /// Puts the host's one entry `source` at `target`, unless it is a socket, pipe or device.
    pub(super) fn put(
        &mut self,
        source: &Path,
        status: &fs::Metadata,
        target: &Path,
    ) -> Result<()> {
        let kind = if status.is_dir() {
            // A host folder's time tells of files that the image does not have.
            return self.tree.insert(target, Node::folder());
        } else if status.is_symlink() {
            Kind::Symlink(fs::read_link(source).map_err(Error::host(source))?)
        } else if status.is_file() {
            if status.nlink() > 1 {
                let first = self.hard_links.entry((status.dev(), status.ino()));
                let first = first.or_insert_with(|| target.to_owned());
                if first != target
                    && self.tree.get(&first).is_some_and(|node| node.content().is_some())
                {
                    return self.tree.hard_link(first, target);
                }
            }
            Kind::File(Content::host_with_status(source, status))
        } else {
            return Ok(());
        };
        let mode = status.mode() as u16 & 0o777;
        let metadata = Metadata { mode, uid: 0, gid: 0, modified: Timestamp::modified(status) };
        self.tree.insert(target, Node { kind, metadata })
    }
}

/// The names in a host folder, sorted so that builds repeat.
pub(super) fn list(folder: &Path) -> Result<Vec<OsString>> {
    let names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(Error::host(folder))?;
    names.sort_unstable();
    Ok(names)
}

pub(super) fn is_readable(path: &Path) -> bool {
    rustix::fs::access(path, Access::READ_OK).is_ok()
}

pub(super) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| status.is_file() && status.mode() & 0o111 != 0)
}

/// The system's own program of this name: never one that lies in, or leads into, a home folder.
pub(super) fn find_system_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let homes = [Path::new("/home"), Path::new("/var/home"), Path::new("/root")];
    let is_private =
        |path: PathBuf| homes.into_iter().chain(home.as_deref()).any(|home| path.starts_with(home));
    let mut candidates = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(&name));
    candidates
        .find(|path| is_program(path) && path.canonicalize().is_ok_and(|real| !is_private(real)))
}
