//! Finds the shared libraries of a program in the order that the dynamic loader would.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::elf::{self, Executable, Linkage};
use super::loader_cache::LoaderCache;

/// Where loaders look last, on any distribution.
const DEFAULT_FOLDERS: [&str; 7] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/local/lib",
    "/usr/lib",
];

/// What glibc loads by name while running: the unwinder when a thread exits, and the readers of
/// `/etc/passwd`, `/etc/hosts` and DNS before 2.34. The rest are parts of it that wheels and other
/// prebuilt programs take for granted.
const GLIBC_COMPANIONS: [&str; 9] = [
    "libgcc_s.so.1",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
];

/// The libraries of one program, direct and indirect.
#[derive(Default)]
pub struct Closure {
    pub found: Vec<PathBuf>,
    pub missing: Vec<OsString>,
}

/// Searches the host for libraries, and reads each only once.
pub struct Libraries {
    pub cache: LoaderCache,
    read: HashMap<PathBuf, Option<Rc<Linkage>>>,
}

impl Libraries {
    pub fn of_host() -> Self {
        Self { cache: LoaderCache::of_host(), read: HashMap::new() }
    }

    /// Everything that the loader maps for the ELF file at `path`.
    pub fn closure(&mut self, path: &Path, linkage: Linkage) -> Closure {
        let mut closure = Closure::default();
        match linkage.loader.clone() {
            Some(loader) if loader.is_absolute() && read_library(&loader).is_some() => {
                closure.found.push(loader)
            }
            Some(loader) => closure.missing.push(loader.into()),
            None => {}
        }
        let mut names = HashSet::new();
        let mut pending = VecDeque::from([(path.to_owned(), Rc::new(linkage), Vec::new())]);
        while let Some((path, linkage, inherited)) = pending.pop_front() {
            let origin = path.parent().unwrap_or(&path);
            let (folders, handed_down) = match &linkage.runpath {
                Some(runpath) => (expand(runpath, origin), inherited),
                None => {
                    let own = expand(linkage.rpath.as_deref().unwrap_or_default(), origin);
                    let all = [own, inherited].concat();
                    (all.clone(), all)
                }
            };
            let is_glibc = path.ends_with("libc.so.6");
            let companions = GLIBC_COMPANIONS.iter().filter(|_| is_glibc).map(OsStr::new);
            let required = linkage.needed.iter().map(|name| (name.as_os_str(), true));
            for (name, required) in required.chain(companions.map(|name| (name, false))) {
                if !names.insert(name.to_owned()) {
                    continue;
                }
                match self.find(name, origin, &folders) {
                    Some((library, linkage)) => {
                        closure.found.push(library.clone());
                        pending.push_back((library, linkage, handed_down.clone()));
                    }
                    None if required => closure.missing.push(name.to_owned()),
                    None => {}
                }
            }
        }
        closure
    }

    /// Where the library of this name is, if anything so far has needed it.
    pub fn found(&self, name: &str) -> Option<PathBuf> {
        let found = self.read.iter().filter(|(path, it)| it.is_some() && path.ends_with(name));
        found.map(|(path, _)| path.clone()).min()
    }

    fn find(
        &mut self,
        name: &OsStr,
        origin: &Path,
        folders: &[PathBuf],
    ) -> Option<(PathBuf, Rc<Linkage>)> {
        let candidates = if name.as_bytes().contains(&b'/') {
            expand(name, origin)
        } else {
            let own = folders.iter().map(|folder| folder.join(name));
            let cached = self.cache.paths_of(name).map(Path::to_owned);
            let default = DEFAULT_FOLDERS.iter().map(|folder| Path::new(folder).join(name));
            own.chain(cached).chain(default).collect()
        };
        candidates.into_iter().find_map(|path| {
            let linkage = self.read.entry(path.clone()).or_insert_with(|| read_library(&path));
            Some((path, linkage.clone()?))
        })
    }
}

/// Like the loader, passes over a file for another CPU.
fn read_library(path: &Path) -> Option<Rc<Linkage>> {
    match path.is_file().then(|| elf::inspect(path))? {
        Ok(Executable::Native(linkage)) => Some(Rc::new(linkage)),
        _ => None,
    }
}

/// The absolute paths in a colon-separated list, with `$ORIGIN` filled in.
fn expand(list: &OsStr, origin: &Path) -> Vec<PathBuf> {
    let paths = list.as_bytes().split(|&byte| byte == b':').map(|path| {
        match path.strip_prefix(b"$ORIGIN").or_else(|| path.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => OsString::from_iter([origin.as_os_str(), OsStr::from_bytes(rest)]).into(),
            None => PathBuf::from(OsStr::from_bytes(path)),
        }
    });
    paths.filter(|path: &PathBuf| path.is_absolute()).collect()
}
