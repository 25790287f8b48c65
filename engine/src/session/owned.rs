//! A session with a VM of its own, which can therefore be stopped and saved.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::time::Duration;

use abi::message::{self, Notice, Request};
use abi::packet::Kind;
use thawbox_snapshotter::{Draft, PAGE_SIZE, Snapshot};
use thawbox_vm::{Checkpoint, Medium, State};

use super::wire::{Event, RESERVED_ID};
use super::{Handle, Profile, Session};
use crate::any_vm::AnyVm;
use crate::link::Link;
use crate::{Error, Result};

/// Long enough for a busy host that emulates its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct OwnedSession(Session<AnyVm>);

/// A guest that stands still, to be saved.
pub struct Frozen<'a> {
    vm: &'a mut AnyVm,
    extent: u64,
    disk_limit: u64,
    checkpoint: Checkpoint,
}

impl Frozen<'_> {
    /// Has the snapshot say which runs of the image's pages a typical run reads.
    pub fn set_image_use(&mut self, runs: Vec<Range<u32>>) -> Result<()> {
        let state = State::decode_for_any_cpu(&self.checkpoint.state);
        let mut state = state.map_err(|reason| Error::Crashed(reason.into()))?;
        state.image_use = runs;
        self.checkpoint.state = state.encode();
        Ok(())
    }

    /// A layer over `parent`, which is the snapshot that its memory was last the same as.
    pub fn draft<'a>(&'a mut self, parent: Option<&'a Snapshot>) -> Draft<'a> {
        let Checkpoint { state, changed, .. } = &self.checkpoint;
        let len = parent.map_or(0, Snapshot::len).max(self.extent as usize);
        let changed = changed.iter().copied().filter(|&page| (page as usize) < len / PAGE_SIZE);
        layer(self.vm, Medium::Ram, len, changed, parent).state(state)
    }

    /// Whether its disk has changed since it was last saved.
    pub fn has_disk(&self) -> bool {
        !self.checkpoint.disk.runs.is_empty()
    }

    /// The same as [`draft`](Self::draft), for its disk.
    pub fn disk_draft<'a>(&'a mut self, parent: Option<&'a Snapshot>) -> Draft<'a> {
        let least = parent.map_or(PAGE_SIZE, Snapshot::len);
        let most = (least.max(self.disk_limit as usize) / PAGE_SIZE) as u32;
        // A worker has told of these, so they are bounded and kept apart.
        let runs = self.checkpoint.disk.runs.iter().scan(0, |done, run| {
            let start = run.start.clamp(*done, most);
            *done = run.end.clamp(start, most);
            Some(start..*done)
        });
        let len = least.max(runs.clone().last().map_or(0, |run| run.end as usize * PAGE_SIZE));
        layer(self.vm, Medium::Disk, len, runs.flatten(), parent).never_restored()
    }
}

fn layer<'a>(
    vm: &'a mut AnyVm,
    medium: Medium,
    len: usize,
    changed: impl Iterator<Item = u32>,
    parent: Option<&'a Snapshot>,
) -> Draft<'a> {
    let read = move |pages: &[u32], into: &mut [u8]| {
        vm.read_pages(medium, pages, into).map_err(io::Error::other)
    };
    parent.into_iter().fold(Draft::new(len).batches(changed, read), Draft::parent)
}

impl OwnedSession {
    pub fn new(mut vm: AnyVm, profile: Profile, handle: Handle) -> Self {
        vm.allow_cpus(profile.limits.cpus);
        Self(Session::new(vm, profile, handle))
    }

    pub fn vm(&mut self) -> &mut AnyVm {
        &mut self.0.wire.link
    }

    pub fn into_vm(self) -> AnyVm {
        self.0.wire.link
    }

    /// Stops the guest until the next packet, or until it is [thawed](Self::thaw).
    pub fn freeze(&mut self) -> Result<Frozen<'_>> {
        self.flush_volumes()?;
        self.quiesce(0)?;
        let checkpoint = self.0.operate("save vCPU", |wire, _, _| wire.link.freeze())?;
        let limits = self.profile.limits;
        let extent = self.vm().memory_extent().min(limits.memory);
        Ok(Frozen { vm: self.vm(), extent, disk_limit: limits.disk, checkpoint })
    }

    pub fn thaw(&mut self) {
        self.wire.send(Kind::Request, 0, &message::encode(&Request::Continue));
    }

    /// Has the guest keep its runtime's command line.
    pub fn teach_runtime(&mut self) -> Result<()> {
        let argv = self.profile.settings.runtime_argv(false)?;
        self.wire.request(&Request::Remember { argv }).map(drop)
    }

    /// Has the guest note the image's pages that its next commands use.
    pub fn observe(&mut self) -> Result<()> {
        self.wire.request(&Request::Observe).map(drop)
    }

    /// Has the guest keep these pages of the image in its RAM.
    pub fn mirror(&mut self, pages: Vec<u32>) -> Result<()> {
        self.wire.request(&Request::Mirror { pages }).map(drop)
    }

    /// Has the guest move the most useful of these pages of its RAM next to each other.
    pub fn gather(&mut self, uses: Vec<message::PageUse>) -> Result<()> {
        self.wire.request(&Request::Gather { uses }).map(drop)
    }

    /// Has the guest stand still. Returns up to `most` of the pages that it has observed.
    ///
    /// Any further packet would set it going again, so all else that it says is left for later.
    pub fn quiesce(&mut self, most: usize) -> Result<Vec<u32>> {
        self.0.operate("quiesce", |wire, handle, _| {
            wire.send(Kind::Request, RESERVED_ID, &message::encode(&Request::Quiesce));
            let (mut has_replied, mut observed) = (false, Vec::new());
            wire.attend(RESERVED_ID, handle, PATIENCE, |vm, events| {
                for event in events {
                    match event {
                        Event::Reply(Ok(())) => has_replied = true,
                        Event::Notice(Notice::Observed { pages }) => observed.extend(pages),
                        _ => {}
                    }
                    observed.truncate(most);
                }
                (has_replied && vm.is_idle()).then(|| std::mem::take(&mut observed))
            })
        })
    }
}

impl Deref for OwnedSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl DerefMut for OwnedSession {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.0
    }
}
