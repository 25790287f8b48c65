//! Snapshots of a sandbox: for its user, and for the template that is being made from it.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use abi::message::{Notice, Request};
use thawbox_snapshotter::{Draft, PAGE_SIZE, Snapshot};

use super::wire::Event;
use super::{Sandbox, Wire};
use crate::link::{Link, Wait};
use crate::template::{Origin, blame};
use crate::vm::Vm;
use crate::{Error, Result, Store, Template};

/// Long enough for a busy host that emulates its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// An idle guest ends no wait by itself.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// A guest that stands still, to be saved.
pub struct Frozen<'a> {
    vm: &'a Vm,
    origin: &'a Origin,
    state: Vec<u8>,
    changed: Vec<u32>,
}

impl Frozen<'_> {
    pub fn draft(&self) -> Draft<'_> {
        let parent = self.origin.parent.as_ref();
        let len = parent.map_or(0, Snapshot::len).max(self.vm.memory_extent() as usize);
        let changed =
            self.changed.iter().copied().filter(|&page| (page as usize) < len / PAGE_SIZE);
        let read = |page, into: &mut [u8]| self.vm.read_page(page, into).map_err(io::Error::other);
        let draft = Draft::new(len).state(&self.state).pages(changed, read);
        parent.into_iter().fold(draft, Draft::parent)
    }
}

impl Sandbox {
    /// Stores this sandbox, with its files and background processes, as the template `name`, in
    /// place of any of that name. The sandbox goes on.
    ///
    /// Only the pages that have changed since its start, or its last snapshot or fork, are written.
    /// The kernel of each sandbox started from the template has its own entropy, but its programs go
    /// on with what they had drawn already. A sandbox in a pool's worker cannot be saved.
    ///
    /// ```no_run
    /// # use thawbox::{Command, Sandbox, Store, Template};
    /// let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// sandbox.run(Command::new("sh").args(["-c", "python3 -m http.server >/dev/null 2>&1 &"]))?;
    /// let serving = sandbox.snapshot(&Store::from_env()?, "serving")?;
    /// let another = Sandbox::start(&serving)?;
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn snapshot(&mut self, store: &Store, name: &str) -> Result<Template> {
        self.save(Some((store, name)))
    }

    /// Starts an independent copy of this sandbox, as a [snapshot](Self::snapshot) would, but
    /// stores nothing.
    pub fn fork(&mut self) -> Result<Self> {
        Self::start(&self.save(None)?)
    }

    fn save(&mut self, place: Option<(&Store, &str)>) -> Result<Template> {
        let frozen = self.freeze()?;
        let template = frozen.origin.save(frozen.draft(), place);
        let template = template.map_err(|error| blame(&frozen.origin.base.name, error))?;
        local(&mut self.wire)?.track_changes()?;
        self.origin.parent = Some(template.snapshot(false).clone());
        Ok(template)
    }

    pub(crate) fn freeze(&mut self) -> Result<Frozen<'_>> {
        local(&mut self.wire)?;
        self.quiesce(0)?;
        let state = self.operate("save vCPU", |wire, _, _| local(wire)?.save_vcpu())?;
        let vm = local(&mut self.wire)?;
        Ok(Frozen { state, changed: vm.changed_pages()?, vm, origin: &self.origin })
    }

    /// Has the guest note the image's pages that its next commands use.
    pub(crate) fn observe(&mut self) -> Result<()> {
        self.wire.request(&Request::Observe).map(drop)
    }

    /// Has the guest keep these pages of the image in its RAM.
    pub(crate) fn mirror(&mut self, pages: Vec<u32>) -> Result<()> {
        self.wire.request(&Request::Mirror { pages }).map(drop)
    }

    /// Has the guest close its streams and stand still. Returns up to `most` of the pages that it has
    /// observed.
    pub(crate) fn quiesce(&mut self, most: usize) -> Result<Vec<u32>> {
        self.operate("quiesce", |wire, handle, _| {
            let (request, started) = (wire.request(&Request::Quiesce)?, Instant::now());
            let (mut has_replied, mut observed) = (false, Vec::new());
            while !(has_replied && local(wire)?.is_idle()) {
                if handle.take_cancel() {
                    return Err(Error::Cancelled);
                } else if started.elapsed() > PATIENCE {
                    return Err(Error::TimedOut(PATIENCE));
                }
                wire.wait(Wait { until: Some(Instant::now() + LOOK_AGAIN), writable: &[] })?;
                while let Some(event) = wire.event()? {
                    match event {
                        (id, Event::Reply(Ok(()))) => has_replied |= id == request,
                        (_, Event::Notice(Notice::Observed { pages })) => observed.extend(pages),
                        _ => {}
                    }
                    observed.truncate(most);
                }
            }
            Ok(observed)
        })
    }

    pub(crate) fn set_image_use(&mut self, runs: Vec<Range<u32>>) -> Result<()> {
        local(&mut self.wire).map(|vm| vm.set_image_use(runs))
    }

    pub(crate) fn working_set(&mut self) -> Result<Vec<u32>> {
        Ok(local(&mut self.wire)?.working_set())
    }
}

fn local(wire: &mut Wire) -> Result<&mut Vm> {
    let what = "a sandbox in a worker process cannot be saved; use a pool without workers";
    wire.link.local().ok_or_else(|| Error::InvalidInput(what.into()))
}
