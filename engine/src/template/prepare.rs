//! Making the snapshot of a template's idle kernel, or of its runtime.
//!
//! A restored guest pays for each page that it touches, so trial runs on copies tune the snapshot:
//!
//! 1. The typical run shows which of the image's pages it reads. The snapshot holds copies of those.
//! 2. That run and a sample of varied programs show how often each page of RAM is used. The guest
//!    moves the hot ones together, so that a restore readies them in few huge pages.
//! 3. The typical run, once more, gives the working set and what is still read from the image.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abi::layout::{BLOCK, MAX_IMAGE, PAGE};
use abi::message::PageUse;
use thawbox_snapshotter::Snapshot;
use thawbox_vm::{RestorePlan, Usage};

use super::snapshots::{Kind, Saved, load};
use super::{Base, parallel, typical};
use crate::options::Limits;
use crate::session::{OwnedSession, Profile};
use crate::{Command, Error, Handle, Outcome, RestoreMode, Result, Runtime, Session, Settings};

/// The limit while the idle kernel is saved. A restored guest is given its own.
const IDLE_MEMORY: u64 = 256 << 20;

/// The most of the image that a snapshot holds copies of, in bytes and as a part of its RAM.
const MAX_MIRROR: u64 = 64 << 20;
const MIRROR_SHARE: u64 = 8;

/// More programs rank the pages no better.
const MOST_SAMPLED: usize = 32;

/// One in so many of them also shows what it only reads, which takes several times as long.
const RECORDED_EVERY: usize = 4;

/// Several times what the varied programs need. In some images they may never end.
const SAMPLING_TIME: Duration = Duration::from_secs(4);

const BLOCK_PAGES: u32 = (BLOCK / PAGE) as u32;
const DENSE: usize = BLOCK_PAGES as usize / 4 * 3;

struct Maker<'a> {
    base: &'a Arc<Base>,
    kind: Kind,
    limits: Limits,
}

pub fn make(base: &Arc<Base>, kind: Kind, donors: &[Snapshot], path: &Path) -> Result<Snapshot> {
    let settings = base.settings();
    let is_tiny = kind == Kind::Idle && settings.typical_command.is_none();
    let memory = if is_tiny { IDLE_MEMORY } else { settings.memory };
    let limits = Limits { memory, disk: Settings::USUAL_DISK, cpus: settings.cpus };
    let maker = Maker { base, kind, limits };
    let mut original = maker.boot()?;

    let huge_pages = maker.mirror_image(&mut original)?;
    let unsorted = maker.save(&mut original)?;
    let uses = maker.page_uses(&unsorted)?;
    let mut hot = match kind {
        Kind::Warm => original.gather(uses).map(|()| Vec::new())?,
        _ => often_written(uses),
    };

    let sorted = maker.save(&mut original)?;
    let Usage { mut working_set, changed, mut image, .. } = maker.record(&sorted)?;
    hot.extend(changed.into_iter().chain(pages_in(&unsorted)..pages_in(&sorted)));
    hot.extend(in_dense_blocks(&working_set));
    hot.retain(|&page| page < pages_in(&sorted));
    working_set.extend(&hot);
    // Read ahead in parts, they would be cached in small pages for good.
    image.retain(|run| !huge_pages.iter().any(|it| it.start < run.end && run.start < it.end));
    let mut frozen = original.freeze()?;
    frozen.set_image_use(image)?;
    let draft = frozen.draft(None).working_set(&working_set).written(&hot);
    Ok(draft.compress(settings.compress).share_with(donors).finish(path)?)
}

/// Those of `pages` that nearly fill their block. Copying such a block pays even if it is only read,
/// as shadow paging then maps eight of its pages for one fault.
fn in_dense_blocks(pages: &[u32]) -> Vec<u32> {
    let mut pages = pages.to_vec();
    pages.sort_unstable();
    let blocks = pages.chunk_by(|a, b| a / BLOCK_PAGES == b / BLOCK_PAGES);
    blocks.filter(|block| block.len() >= DENSE).flatten().copied().collect()
}

/// The pages that most runs write, and then the next commonest, as far as they fill the last block.
fn often_written(mut uses: Vec<PageUse>) -> Vec<u32> {
    uses.retain(|it| usize::from(it.written) > 100 / MOST_SAMPLED);
    uses.sort_by_key(|it| std::cmp::Reverse(it.written));
    let room = uses.partition_point(|it| it.written > 50).next_multiple_of(BLOCK_PAGES as usize);
    uses.iter().take(room).map(|it| it.page).collect()
}

/// The share of `runs` that has each page, in percent.
fn shares<'a>(runs: impl Iterator<Item = &'a [u32]> + Clone) -> impl Iterator<Item = (u32, u8)> {
    let (mut counts, total) = (BTreeMap::<u32, usize>::new(), runs.clone().count());
    runs.flatten().for_each(|&page| *counts.entry(page).or_default() += 1);
    counts.into_iter().map(move |(page, count)| (page, (100 * count / total) as u8))
}

fn pages_in(saved: &Saved) -> u32 {
    (saved.snapshot.len() / PAGE as usize) as u32
}

impl Maker<'_> {
    /// Boots the kernel, and brings it to the state that is to be saved.
    fn boot(&self) -> Result<OwnedSession> {
        let mut guest = self.base.boot_session(self.limits)?;
        if self.kind == Kind::Warm {
            guest.teach_runtime()?;
            let report = guest.run(&Command::standby())?;
            if report.outcome != Outcome::Exited(0) {
                let runtime = self.base.settings().runtime;
                return Err(Error::Runtime { runtime, reason: report.explain() });
            }
        }
        Ok(guest)
    }

    /// Returns the parts of the image that need no copy, since the guest maps them as huge pages.
    fn mirror_image(&self, original: &mut OwnedSession) -> Result<Vec<Range<u32>>> {
        let mut trial = self.copy(&self.save(original)?, RestorePlan::Mode(RestoreMode::Eager))?;
        trial.observe()?;
        self.try_typical_run(&mut trial)?;
        let observed = trial.quiesce((MAX_IMAGE / PAGE) as usize)?;
        let blocks = observed.chunk_by(|a, b| a / BLOCK_PAGES == b / BLOCK_PAGES);
        let (whole, parts): (Vec<_>, _) = blocks.partition(|it| it.len() == BLOCK_PAGES as usize);
        let most = (self.base.settings().memory / MIRROR_SHARE).min(MAX_MIRROR) / PAGE;
        original.mirror(parts.concat().into_iter().take(most as usize).collect())?;
        Ok(whole.iter().map(|block| block[0]..block[0].saturating_add(BLOCK_PAGES)).collect())
    }

    /// How likely each page is to be used. One that the typical run uses counts as nearly certain, and the
    /// sampled programs tell those apart.
    fn page_uses(&self, saved: &Saved) -> Result<Vec<PageUse>> {
        // This comes first, as it makes the flat copy that the others share.
        let mut trial = self.copy(saved, RestorePlan::Shared)?;
        self.try_typical_run(&mut trial)?;
        let written = trial.vm().usage()?.changed;
        drop(trial);
        // Only a runtime's pages are moved, and only for that do reads matter.
        let is_warm = self.kind == Kind::Warm;
        let touched = if is_warm { self.record(saved)?.working_set } else { Vec::new() };

        let deadline = Instant::now() + SAMPLING_TIME;
        let sample = |(index, program): &(usize, Command)| {
            let left = deadline.checked_duration_since(Instant::now())?;
            let is_recorded = is_warm && index % RECORDED_EVERY == 0;
            let plan = if is_recorded { RestorePlan::Recording } else { RestorePlan::Shared };
            Some(self.copy(saved, plan).and_then(|mut trial| {
                // One that fails, say for want of a module, has still used the runtime.
                let _ = trial.run(program.clone().timeout(Some(left)));
                trial.vm().usage()
            }))
        };
        let programs = Vec::from_iter(self.programs().into_iter().enumerate());
        let usages: Vec<Usage> =
            parallel::map(&programs, sample).into_iter().flatten().collect::<Result<_>>()?;

        let mut uses = BTreeMap::<u32, PageUse>::new();
        let recorded = usages.iter().map(|it| &it.working_set[..]).filter(|it| !it.is_empty());
        for (page, touched) in shares(recorded) {
            uses.insert(page, PageUse { page, touched, written: 0 });
        }
        for page in touched {
            let sampled = uses.get(&page).map_or(0, |it| it.touched);
            uses.insert(page, PageUse { page, touched: 95 + sampled / 20, written: 0 });
        }
        let changed = usages.iter().map(|it| &it.changed[..]);
        for (page, written) in shares(changed).chain(written.into_iter().map(|page| (page, 100))) {
            let touched = uses.get(&page).map_or(0, |it| it.touched).max(written.min(95));
            uses.insert(page, PageUse { page, touched, written });
        }
        Ok(uses.into_values().collect())
    }

    /// None, if the template has a typical run of its own.
    fn programs(&self) -> Vec<Command> {
        let runtime =
            if self.kind == Kind::Warm { self.base.settings().runtime } else { Runtime::None };
        let all = Vec::from_iter(typical::programs(runtime).filter(|_| self.given_run().is_none()));
        let step = all.len().div_ceil(MOST_SAMPLED).max(1);
        all.into_iter().step_by(step).map(|text| self.command(text)).collect()
    }

    fn given_run(&self) -> Option<&str> {
        let settings = self.base.settings();
        let is_warm = self.kind == Kind::Warm;
        if is_warm { settings.typical_code.as_deref() } else { settings.typical_command.as_deref() }
    }

    fn command(&self, text: &str) -> Command {
        match self.kind {
            Kind::Warm => Command::code(text),
            _ => Command::new("sh").args(["-c", "--", text]).clone(),
        }
    }

    fn record(&self, saved: &Saved) -> Result<Usage> {
        let mut trial = self.copy(saved, RestorePlan::Recording)?;
        self.try_typical_run(&mut trial)?;
        trial.vm().usage()
    }

    fn save(&self, original: &mut OwnedSession) -> Result<Saved> {
        load(self.base, original.freeze()?.draft(None).finish_unnamed()?)
    }

    fn copy(&self, saved: &Saved, plan: RestorePlan) -> Result<OwnedSession> {
        let vm = self.base.resume(saved, plan, self.limits)?;
        let knows_runtime = self.kind == Kind::Warm;
        let profile = Profile { knows_runtime, ..self.base.profile(self.limits) };
        Ok(OwnedSession::new(vm, profile, Handle::default()))
    }

    fn try_typical_run(&self, guest: &mut Session) -> Result<()> {
        let settings = self.base.settings();
        let usual =
            if self.kind == Kind::Warm { settings.runtime.rehearsal() } else { "exec true" };
        let given = self.given_run();
        match (guest.run(&self.command(given.unwrap_or(usual))), given) {
            (Ok(report), _) if report.outcome == Outcome::Exited(0) => Ok(()),
            (Ok(report), Some(command)) => {
                let (command, outcome) = (command.into(), report.outcome);
                Err(Error::Step { command, outcome, reason: report.explain() })
            }
            (Ok(report), None) if self.kind == Kind::Warm => {
                Err(Error::Runtime { runtime: settings.runtime, reason: report.explain() })
            }
            (Ok(report), None) => report.crash.map_or(Ok(()), |crash| Err(Error::Crashed(crash))),
            // In an image without a shell, the search for one stands in for the run.
            (Err(Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. }), None) => Ok(()),
            (Err(error), _) => Err(error),
        }
    }
}
