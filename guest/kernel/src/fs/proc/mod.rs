//! `/proc`: the machine and its processes as text, in the formats of Linux 6.1.
//!
//! A counter that the kernel does not keep, such as that of interrupts, reads zero.

mod activity;
mod descriptors;
mod ipc;
mod machine;
mod maps;
mod memory;
mod mounts;
mod namespaces;
mod network;
mod settings;
mod sizes;
mod status;
mod sysctl;
mod task;
mod thawbox;
pub mod usage;

pub use activity::name_calls_with;

use crate::prelude::*;
use crate::process::{self, Namespace};
use crate::vfs::synthetic::{Listing, Site, Tree, number_named, numbered_names};
use crate::vfs::{FileSystem, Inode, Superblock, dependencies};

/// Where the processes start in the listing.
const FIRST_PROCESS: u64 = 256;

/// It shows the processes of one namespace, by the ids that they have there.
#[derive(Default)]
pub struct Procfs(pub Namespace);

impl FileSystem for Procfs {
    fn name(&self) -> &'static str {
        "proc"
    }

    fn magic(&self) -> u32 {
        PROC_SUPER_MAGIC
    }

    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
        Ok(Site::root(superblock)
            .directory(0o555, Root(Tree::new(machine::LEAVES), self.0.clone())))
    }
}

struct Root(Tree, Namespace);

impl Listing for Root {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let shown = |id| Some(self.1.pid_shown(id)).filter(|&id| id != 0);
        match (name, number_named(name)) {
            (b"self", _) => {
                Some(site.symlink(&format!("{}", shown(process::current()?.process.pid)?)))
            }
            (b"thread-self", _) => {
                let thread = process::current()?;
                Some(site.symlink(&format!(
                    "{}/task/{}",
                    shown(thread.process.pid)?,
                    shown(thread.tid())?
                )))
            }
            // A runtime asks at each import, and no answer is cheaper than a name that is not there.
            (b"held_file_changed", _) => {
                dependencies::has_held_changed().then(|| site.symlink("."))
            }
            (_, Some(id)) => {
                task::directory(site, task::Id::Process(self.1.pid_meant(id), self.1.depth()))
            }
            _ => self.0.find(site, name),
        }
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let mut names = self.0.names();
        names.extend((names.len() as u64..).zip(["self", "thread-self"].map(Vec::from)));
        let pids = process::all().into_iter().map(|process| process.pid);
        names.extend(numbered_names(FIRST_PROCESS, task::shown_in_order(&self.1, pids.collect())));
        names
    }
}
