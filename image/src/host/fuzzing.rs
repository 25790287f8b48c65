//! The readers of the host's files, for the targets in `fuzz/`. None opens a path that it finds.
//!
//! Each says whether it found anything, and panics if that contradicts itself.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::elf::{self, Executable, Linkage};
use super::loader_cache::LoaderCache;
use super::{alternatives, dpkg};
use crate::{Node, Tree};

/// Reads what the ELF file or script at `path` needs.
pub fn executable(path: &Path) -> bool {
    match elf::inspect(path).expect("the file can be read") {
        Executable::Native(Linkage { loader, needed, rpath, runpath }) => {
            let names = needed.iter().chain(&rpath).chain(&runpath).map(|name| name.as_os_str());
            let mut names = names.chain(loader.as_deref().map(Path::as_os_str));
            assert!(names.all(|name| !name.as_bytes().contains(&0)));
            loader.is_some() || !needed.is_empty()
        }
        Executable::Script(words) => {
            assert!(words.iter().all(|word| !word.is_empty() && !word.as_bytes().contains(&0)));
            !words.is_empty()
        }
        Executable::Foreign | Executable::Other => false,
    }
}

/// Reads an `ld.so.cache`, and writes it again.
pub fn loader_cache(bytes: &[u8]) -> bool {
    let Some(cache) = LoaderCache::decode(bytes) else { return false };
    assert_eq!(LoaderCache::decode(&cache.encode()).as_ref(), Some(&cache));
    cache != LoaderCache::default()
}

/// Reads dpkg's `status`, and finds all that `package` depends on.
pub fn package_status(status: &str, package: &str) -> bool {
    let database = dpkg::Database::parse(status);
    let closure = database.closure(package);
    assert!(closure.iter().all(|name| database.closure(name).is_subset(&closure)));
    !closure.is_empty()
}

/// Reads the list of a package's files, and then a group of alternatives among those files.
pub fn package_files(list: &[u8], group: &str) -> bool {
    let mut tree = Tree::new();
    for path in dpkg::parse_list(list) {
        assert!(path.is_absolute());
        // A path that no image can hold is refused.
        let _ = tree.insert(path, Node::file(""));
    }
    let Some(group) = alternatives::parse("main", group) else { return false };
    group.install(&mut tree, Path::new("")).is_ok() && tree.get("/etc/alternatives").is_some()
}
