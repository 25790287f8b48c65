//! `/proc`: the machine and its processes as text, in the formats of Linux 6.1.
//!
//! A counter that the kernel does not keep, such as that of page faults, reads zero.

mod descriptors;
mod machine;
mod maps;
mod mounts;
mod network;
mod own;
mod status;
mod task;

use super::synthetic::{Site, Tree, number_named, numbered_names};
use super::{Inode, Listing, Volume, relied};
use crate::prelude::*;
use crate::process;

/// Where the processes start in the listing.
const FIRST_PROCESS: u64 = 256;

/// Makes `/proc`.
pub(super) fn directory() -> Rc<Inode> {
    let tree = Tree::new(Site::top(Volume::Processes), machine::LEAVES);
    tree.site.directory(0o555, Top(tree))
}

struct Top(Tree);

impl Listing for Top {
    fn find(&self, name: &[u8]) -> Option<Rc<Inode>> {
        let site = self.0.site.below(name);
        match (name, number_named(name)) {
            (b"self", _) => Some(site.symlink(&format!("{}", process::current()?.process.pid))),
            (b"thread-self", _) => {
                let thread = process::current()?;
                Some(site.symlink(&format!("{}/task/{}", thread.process.pid, thread.tid())))
            }
            // A runtime asks at each import, and no answer is cheaper than a name that is not there.
            (b"held_file_changed", _) => relied::has_held_changed().then(|| site.symlink(".")),
            (_, Some(id)) => task::directory(site, task::Id::Process(id)),
            _ => self.0.find(name),
        }
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let mut names = self.0.names();
        names.extend((names.len() as u64..).zip(["self", "thread-self"].map(Vec::from)));
        let pids = process::all().iter().map(|process| process.pid).collect();
        names.extend(numbered_names(FIRST_PROCESS, pids));
        names
    }
}
