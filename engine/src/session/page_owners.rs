//! What the pages of a guest's RAM hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::message::{MAX_REQUEST, Notice, Owner, Request};

use super::wire::{Event, Wire};
use super::{Handle, Session};
use crate::printable;
use crate::{Error, Result};
use thawbox_vm::Wait;

/// The guest looks through all its files, and its host may emulate its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a page of RAM belongs to. The names are the guest's word, made printable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageOwner {
    /// A process maps it. If several do, this is the oldest.
    Process {
        /// Its id in the guest.
        pid: u32,
        /// Its name.
        name: String,
        /// The file that it has mapped there, or `[heap]`, `[stack]`, `[anonymous]` or the like.
        area: String,
    },
    /// It holds a part of the file with this path, and no process maps it.
    File(String),
    /// It holds the kernel's code, data or page tables.
    Kernel,
    /// It is not in use.
    Free,
}

type Owners = BTreeMap<u32, Arc<PageOwner>>;

impl Session {
    /// What each of these pages of RAM holds now. To explain a [trace](crate::Sandbox::faults) of a snapshot's
    /// pages, ask another sandbox of that snapshot, in which nothing has run.
    ///
    /// The answer is empty if the sandbox was stored with a kernel that cannot tell.
    pub fn page_owners(&mut self, pages: &[u32]) -> Result<BTreeMap<u32, Arc<PageOwner>>> {
        self.operate("identify pages", |wire, handle, _| {
            let mut owners = Owners::new();
            // An encoded number takes at most five bytes.
            for pages in pages.chunks(MAX_REQUEST / 8) {
                owners.extend(ask(wire, handle, pages)?);
            }
            Ok(owners)
        })
    }
}

fn ask(wire: &mut Wire, handle: &Handle, pages: &[u32]) -> Result<Owners> {
    let request = wire.request(&Request::Identify { pages: pages.into() })?;
    let (mut untold, mut owners) = (BTreeSet::from_iter(pages.iter().copied()), Owners::new());
    let deadline = Instant::now() + PATIENCE;
    loop {
        while let Some((id, event)) = wire.event()? {
            match event {
                Event::Notice(Notice::Owned { pages, owner }) if id == request => {
                    let owner = Arc::new(PageOwner::from(owner));
                    let asked_for = pages.into_iter().filter(|page| untold.remove(page));
                    owners.extend(asked_for.map(|page| (page, owner.clone())));
                }
                Event::Reply(Ok(())) if id == request => {
                    let kernel = Arc::new(PageOwner::Kernel);
                    owners.extend(untold.into_iter().map(|page| (page, kernel.clone())));
                    return Ok(owners);
                }
                Event::Reply(Err(_)) if id == request => return Ok(Owners::new()),
                _ => {}
            }
        }
        if handle.take_cancel() {
            return Err(Error::Cancelled);
        } else if Instant::now() >= deadline {
            return Err(Error::TimedOut(PATIENCE));
        }
        wire.wait(Wait { until: Some(deadline), writable: &[] })?;
    }
}

impl From<Owner> for PageOwner {
    fn from(owner: Owner) -> Self {
        let text = |bytes: Vec<u8>| printable(&bytes[..bytes.len().min(libc::PATH_MAX as usize)]);
        match owner {
            Owner::Process { pid, name, area } => {
                Self::Process { pid, name: text(name), area: text(area) }
            }
            Owner::File { path } => Self::File(text(path)),
            Owner::Nobody => Self::Free,
        }
    }
}
