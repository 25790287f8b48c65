//! Snapshots of a sandbox: for its user, and for the template that is being made from it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use abi::message::{self, Notice, Request};
use abi::packet::Kind;
use thawbox_snapshotter::{Draft, FaultTrace, PAGE_SIZE, Snapshot};

use super::wire::{Event, RESERVED_ID};
use super::{Sandbox, Wire};
use crate::link::{Saving, Standstill, Usage, Wait};
use crate::template::{Origin, blame};
use crate::vm::State;
use crate::{Error, Result, Store, Template, trace};

/// Long enough for a busy host that emulates its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// An idle guest ends no wait by itself.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// The most that a guest can send between a request to stand still and its doing so, in bytes.
const MAX_HELD: usize = 64 << 20;

/// A guest that stands still, to be saved.
pub struct Frozen<'a> {
    vm: &'a mut dyn Saving,
    origin: &'a Origin,
    extent: u64,
    standstill: Standstill,
}

impl Frozen<'_> {
    /// Has the snapshot say which runs of the image's pages a typical run reads.
    pub fn set_image_use(&mut self, runs: Vec<Range<u32>>) -> Result<()> {
        let state = State::decode_for_any_cpu(&self.standstill.state);
        let mut state = state.map_err(|reason| Error::Crashed(reason.into()))?;
        state.image_use = runs;
        self.standstill.state = state.encode();
        Ok(())
    }

    pub fn draft(&mut self) -> Draft<'_> {
        let (parent, Standstill { state, changed }) =
            (self.origin.parent.as_ref(), &self.standstill);
        let len = parent.map_or(0, Snapshot::len).max(self.extent as usize);
        let changed = changed.iter().copied().filter(|&page| (page as usize) < len / PAGE_SIZE);
        let read = |pages: &[u32], into: &mut [u8]| {
            self.vm.read_pages(pages, into).map_err(io::Error::other)
        };
        let draft = Draft::new(len).state(state).batches(changed, read);
        parent.into_iter().fold(draft, Draft::parent)
    }
}

impl Sandbox {
    /// Stores this sandbox, with its files and background processes, as the template `name`, in
    /// place of any of that name. The sandbox goes on.
    ///
    /// Only the pages that have changed since its start, or its last snapshot or fork, are written.
    /// The kernel of each sandbox started from the template has its own entropy, but its programs go
    /// on with what they had drawn already.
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
    /// stores nothing. The copy of a sandbox in [workers](crate::Workers) is in those too.
    pub fn fork(&mut self) -> Result<Self> {
        Self::start(&self.save(None)?)
    }

    /// Makes a template, over which the sandbox's next one is a layer.
    fn save(&mut self, place: Option<(&Store, &str)>) -> Result<Template> {
        let template = self.save_aside(place)?;
        if let Some((store, name)) = place.filter(|(store, _)| store.syncs_once) {
            store.sync(name, &[])?;
        }
        saving(&mut self.wire)?.track_changes()?;
        self.origin.parent = Some(template.snapshot(false).clone());
        Ok(template)
    }

    /// Makes a template that no later one depends on.
    pub(super) fn save_aside(&mut self, place: Option<(&Store, &str)>) -> Result<Template> {
        saving(&mut self.wire)?;
        let template = self.freeze().and_then(|mut frozen| {
            let origin = frozen.origin;
            let saved = trace::phase("write snapshot", || origin.save(frozen.draft(), place));
            saved.map_err(|error| blame(&origin.base.name, error))
        });
        self.wire.send(Kind::Request, 0, &message::encode(&Request::Continue));
        template
    }

    pub(crate) fn freeze(&mut self) -> Result<Frozen<'_>> {
        self.quiesce(0)?;
        let standstill = self.operate("save vCPU", |wire, _, _| saving(wire)?.freeze())?;
        let (extent, origin) =
            (self.wire.link.memory_extent().min(self.origin.memory), &self.origin);
        Ok(Frozen { vm: saving(&mut self.wire)?, origin, extent, standstill })
    }

    /// Has the guest keep its runtime's command line.
    pub(crate) fn teach_runtime(&mut self) -> Result<()> {
        let argv = crate::runtime::argv(self.origin.base.settings(), false)?;
        self.wire.request(&Request::Remember { argv }).map(drop)
    }

    /// Has the guest note the image's pages that its next commands use.
    pub(crate) fn observe(&mut self) -> Result<()> {
        self.wire.request(&Request::Observe).map(drop)
    }

    /// Has the guest keep these pages of the image in its RAM.
    pub(crate) fn mirror(&mut self, pages: Vec<u32>) -> Result<()> {
        self.wire.request(&Request::Mirror { pages }).map(drop)
    }

    /// Has the guest move these pages of its RAM next to each other.
    pub(crate) fn gather(&mut self, pages: Vec<u32>) -> Result<()> {
        self.wire.request(&Request::Gather { pages }).map(drop)
    }

    /// Has the guest stand still. Returns up to `most` of the pages that it has observed.
    ///
    /// Any further packet would set it going again, so all else that it says is left for later.
    pub(crate) fn quiesce(&mut self, most: usize) -> Result<Vec<u32>> {
        self.operate("quiesce", |wire, handle, _| {
            wire.send(Kind::Request, RESERVED_ID, &message::encode(&Request::Quiesce));
            let (started, mut arrived, mut held) = (Instant::now(), VecDeque::new(), 0);
            let (mut has_replied, mut observed) = (false, Vec::new());
            while !(has_replied && saving(wire)?.is_idle()) {
                if handle.take_cancel() {
                    return Err(Error::Cancelled);
                } else if started.elapsed() > PATIENCE {
                    return Err(Error::TimedOut(PATIENCE));
                } else if held > MAX_HELD {
                    return Err(Error::protocol("would not stand still"));
                }
                let wait = Wait { until: Some(Instant::now() + LOOK_AGAIN), writable: &[] };
                wire.link.exchange(wait, &mut arrived)?;
                for packet in arrived.drain(..) {
                    if packet.id != RESERVED_ID {
                        held += size_of_val(&packet) + packet.payload.len();
                        wire.received.push_back(packet);
                        continue;
                    }
                    match wire.decode(packet)? {
                        Some((_, Event::Reply(Ok(())))) => has_replied = true,
                        Some((_, Event::Notice(Notice::Observed { pages }))) => {
                            observed.extend(pages)
                        }
                        _ => {}
                    }
                    observed.truncate(most);
                }
            }
            Ok(observed)
        })
    }

    /// The faults so far, of a sandbox that was [started with a trace](Self::start_traced).
    pub fn faults(&mut self) -> Result<FaultTrace> {
        Ok(self.usage()?.faults.into_iter().collect())
    }

    pub(crate) fn usage(&mut self) -> Result<Usage> {
        saving(&mut self.wire)?.usage()
    }
}

fn saving(wire: &mut Wire) -> Result<&mut dyn Saving> {
    let what = "a view of a shared sandbox cannot be saved; use `SharedSandbox::snapshot`";
    wire.link.saving().ok_or_else(|| Error::InvalidInput(what.into()))
}
