//! Making the snapshot of a template's idle kernel, or of its runtime.
//!
//! Each takes two trial runs, on copies. The first finds the image's pages that a run uses, which
//! the snapshot then holds too. The second finds its working set, and what it still reads from the
//! image.

use std::path::Path;
use std::sync::Arc;

use abi::layout::PAGE;
use thawbox_snapshotter::Snapshot;

use super::snapshots::{Kind, load};
use super::{Base, Origin};
use crate::vm::Restoring;
use crate::{Command, Error, Outcome, RestoreMode, Result, Sandbox};

/// The limit while the idle kernel is saved. A restored guest is given its own.
const IDLE_MEMORY: u64 = 256 << 20;

/// The most of the image that a snapshot holds copies of, in bytes and as a part of its RAM.
const MAX_MIRROR: u64 = 64 << 20;
const MIRROR_SHARE: u64 = 8;

struct Maker<'a> {
    base: &'a Arc<Base>,
    kind: Kind,
    memory: u64,
}

pub fn make(base: &Arc<Base>, kind: Kind, donors: &[Snapshot], path: &Path) -> Result<Snapshot> {
    let settings = base.settings();
    let is_tiny = kind == Kind::Idle && settings.typical_command.is_none();
    let maker = Maker { base, kind, memory: if is_tiny { IDLE_MEMORY } else { settings.memory } };
    let mut original = maker.boot()?;

    let mut trial = maker.copy(&mut original, Restoring::Mode(RestoreMode::Eager))?;
    trial.observe()?;
    maker.try_typical_run(&mut trial)?;
    let most = (settings.memory / MIRROR_SHARE).min(MAX_MIRROR) / PAGE;
    original.mirror(trial.quiesce(most as usize)?)?;

    let mut trial = maker.copy(&mut original, Restoring::Recording)?;
    maker.try_typical_run(&mut trial)?;
    let usage = trial.usage()?;
    let mut frozen = original.freeze()?;
    frozen.set_image_use(usage.image)?;
    let draft = frozen.draft().working_set(&usage.working_set).compress(settings.compress);
    Ok(draft.share_with(donors).finish(path)?)
}

impl Maker<'_> {
    /// Boots the kernel, and brings it to the state that is to be saved.
    fn boot(&self) -> Result<Sandbox> {
        let vm = self.base.boot(self.memory)?;
        let mut sandbox = Sandbox::around(vm, Origin::booted(self.base, self.memory));
        if self.kind == Kind::Warm {
            sandbox.teach_runtime()?;
            let report = sandbox.run(&Command::standby())?;
            if report.outcome != Outcome::Exited(0) {
                let runtime = self.base.settings().runtime;
                return Err(Error::Runtime { runtime, reason: report.explain() });
            }
        }
        Ok(sandbox)
    }

    fn copy(&self, original: &mut Sandbox, restoring: Restoring) -> Result<Sandbox> {
        let saved = load(self.base, original.freeze()?.draft().finish_unnamed()?)?;
        let vm = self.base.resume(&saved, restoring, self.memory)?;
        let knows_runtime = self.kind == Kind::Warm;
        Ok(Sandbox::around(vm, Origin { knows_runtime, ..Origin::booted(self.base, self.memory) }))
    }

    fn try_typical_run(&self, sandbox: &mut Sandbox) -> Result<()> {
        let settings = self.base.settings();
        let (given, text) = match self.kind {
            Kind::Warm => (&settings.typical_code, settings.runtime.rehearsal()),
            _ => (&settings.typical_command, "exec true"),
        };
        let text = given.as_deref().unwrap_or(text);
        let command = match self.kind {
            Kind::Warm => Command::code(text),
            _ => Command::new("sh").args(["-c", "--", text]).clone(),
        };
        match (sandbox.run(&command), given) {
            (Ok(report), _) if report.outcome == Outcome::Exited(0) => Ok(()),
            (Ok(report), Some(command)) => {
                let (command, outcome) = (command.clone(), report.outcome);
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
