//! A template's snapshots: the idle kernel, and its runtime waiting for code.
//!
//! They hold nothing that cannot be made again, and their names say what they depend on. So after
//! an upgrade, or on another CPU, they are simply missing, and are remade.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use abi::layout::{BLOCK, PAGE};
use thawbox_snapshotter::{Error as SnapshotError, Mode, Snapshot};

use super::{Base, Template};
use crate::link::Frozen;
use crate::vm::{Hypervisor, STATE_VERSION, State};
use crate::{Command, Error, Outcome, Result, Runtime, Sandbox, runtime};

/// Long enough for a busy host that emulates its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// The limit while the idle kernel is saved. A restored guest is given its own.
const IDLE_MEMORY: u64 = 256 << 20;

/// The most of the image that a snapshot holds copies of, in bytes and as a part of its RAM.
const MAX_MIRROR: u64 = 64 << 20;
const MIRROR_SHARE: u64 = 8;

/// How far the clock is set back while a runtime starts. Every copy of OpenSSL reseeds itself when
/// an hour has passed, so none goes on from the state that it has in the snapshot.
const CLOCK_LAG: Duration = Duration::from_secs(2 * 3600);

/// An open snapshot, and the vCPU that goes with it.
#[derive(Clone)]
pub struct Saved {
    pub snapshot: Snapshot,
    pub state: Arc<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Idle,
    Warm,
}

impl Kind {
    fn prefix(self) -> &'static str {
        if self == Self::Idle { "idle-" } else { "warm-" }
    }

    fn path(self, base: &Base, folder: &Path) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        (base.manifest.build, base.kernel.id, STATE_VERSION, &Hypervisor::get()?.features)
            .hash(&mut hasher);
        if self == Self::Warm {
            runtime::argv(&base.manifest.settings, true)?.hash(&mut hasher);
        }
        Ok(folder.join(format!("{}{:016x}.snap", self.prefix(), hasher.finish())))
    }

    fn memory(self, base: &Base) -> u64 {
        if self == Self::Idle { IDLE_MEMORY } else { base.manifest.settings.memory }
    }
}

/// The template, unless a snapshot has yet to be made.
pub fn open(base: &Arc<Base>, folder: &Path) -> Result<Option<Template>> {
    let opened = assemble(base, |kind| load(base, Snapshot::open(kind.path(base, folder)?)?));
    match opened {
        Err(Error::Snapshot(SnapshotError::File { cause, .. }))
            if cause.kind() == ErrorKind::NotFound =>
        {
            Ok(None)
        }
        opened => opened.map(Some).map_err(|error| blame(&base.name, error)),
    }
}

/// Makes the snapshots, in place of older ones. The caller holds the lock.
///
/// Each takes two trial runs, on copies. The first finds the image's pages that a run uses, which
/// the snapshot then holds too. The second finds its working set.
pub fn make(base: &Arc<Base>, folder: &Path) -> Result<Template> {
    assemble(base, |kind| {
        let trial_of = |Frozen { memory, state }: &Frozen| {
            let trial = Snapshot::create(folder.join(kind.prefix()), memory, state, &[])?;
            remove_all(kind, folder)?;
            load(base, trial)
        };
        let mut original = prepare(base, kind)?;
        let mut trial = start(base, kind, &trial_of(&original.freeze(PATIENCE)?)?, false)?;
        trial.observe()?;
        rehearse(base, kind, &mut trial)?;
        let most = (kind.memory(base) / MIRROR_SHARE).min(MAX_MIRROR) / PAGE;
        original.mirror(trial.quiesce(PATIENCE, most as usize)?)?;

        let frozen = original.freeze(PATIENCE)?;
        let mut trial = start(base, kind, &trial_of(&frozen)?, true)?;
        rehearse(base, kind, &mut trial)?;
        let (Frozen { memory, state }, path) = (frozen, kind.path(base, folder)?);
        load(base, Snapshot::create(path, &memory, &state, &trial.working_set())?)
    })
}

fn assemble(base: &Arc<Base>, get: impl Fn(Kind) -> Result<Saved>) -> Result<Template> {
    let has_runtime = base.manifest.settings.runtime != Runtime::None;
    let idle = get(Kind::Idle)?;
    let warm = has_runtime.then(|| get(Kind::Warm)).transpose()?;
    Ok(Template { base: base.clone(), idle, warm })
}

fn remove_all(kind: Kind, folder: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder).map_err(Error::file("read", folder))?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(kind.prefix()) {
            // One that stays behind only takes up space.
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// Boots the kernel, and brings it to the state that is to be saved.
fn prepare(base: &Base, kind: Kind) -> Result<Sandbox> {
    let settings = &base.manifest.settings;
    let vm = base.boot(kind.memory(base))?.with_clock_behind(CLOCK_LAG);
    let mut sandbox = Sandbox::around(vm, &base.name, settings);
    if kind == Kind::Warm {
        let report = sandbox.run(&Command::standby())?;
        if report.outcome != Outcome::Exited(0) {
            return Err(Error::Runtime { runtime: settings.runtime, reason: report.explain() });
        }
    }
    Ok(sandbox)
}

fn start(base: &Base, kind: Kind, trial: &Saved, records: bool) -> Result<Sandbox> {
    let restore = move |it: &Snapshot| if records { it.record() } else { it.restore(Mode::Eager) };
    let vm = base.resume(trial, restore, kind.memory(base))?;
    Ok(Sandbox::around(vm, &base.name, &base.manifest.settings))
}

/// Runs something short and typical.
fn rehearse(base: &Base, kind: Kind, sandbox: &mut Sandbox) -> Result<()> {
    let settings = &base.manifest.settings;
    let mut command = match kind {
        Kind::Idle => Command::new("sh").args(["-c", "exec true"]).clone(),
        Kind::Warm => Command::code(settings.runtime.rehearsal()),
    };
    match sandbox.run(command.timeout(Some(PATIENCE))) {
        Ok(report) if kind == Kind::Warm && report.outcome != Outcome::Exited(0) => {
            Err(Error::Runtime { runtime: settings.runtime, reason: report.explain() })
        }
        Ok(report) if report.outcome == Outcome::Crashed => {
            Err(Error::Crashed(report.crash.unwrap_or_default()))
        }
        // In an image without a shell, the search for one stands in for the run.
        Ok(_) | Err(Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

fn load(base: &Base, snapshot: Snapshot) -> Result<Saved> {
    let damaged =
        |reason: &str| Error::DamagedTemplate { name: base.name.clone(), reason: reason.into() };
    let state = State::decode(snapshot.state(), Hypervisor::get()?).map_err(damaged)?;
    if !(snapshot.len() as u64).is_multiple_of(BLOCK) {
        return Err(damaged("its snapshot is not of a guest's memory"));
    }
    Ok(Saved { snapshot, state: Arc::new(state) })
}

/// Turns damage to a snapshot into damage to its template, which is what a user can mend.
pub fn blame(name: &str, error: Error) -> Error {
    let reason = match error {
        Error::Snapshot(SnapshotError::Truncated { .. }) => "its snapshot is truncated".into(),
        Error::Snapshot(SnapshotError::Damaged { what, .. }) => {
            format!("its snapshot is corrupt ({what})")
        }
        Error::Snapshot(SnapshotError::NotASnapshot { .. }) => "its snapshot is corrupt".into(),
        other => return other,
    };
    Error::DamagedTemplate { name: name.into(), reason }
}
