//! The snapshot of a template's idle kernel.
//!
//! It holds nothing that cannot be made again, and its name says what it depends on. So after an
//! upgrade, or on another CPU, it is simply missing, and is remade.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use thawbox_snapshotter::{Error as SnapshotError, Snapshot};

use super::{Base, Template};
use crate::link::Frozen;
use crate::vm::{Hypervisor, STATE_VERSION, State};
use crate::{Command, Error, Outcome, Result, Sandbox};

const PREFIX: &str = "idle-";

/// Long enough for a busy host that emulates its CPU.
const PATIENCE: Duration = Duration::from_secs(60);

/// The limit while the snapshot is made. A restored guest is given its own.
const MEMORY: u64 = 256 << 20;

fn path(base: &Base, folder: &Path) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (base.manifest.build, base.kernel.id, STATE_VERSION, &Hypervisor::get()?.features)
        .hash(&mut hasher);
    Ok(folder.join(format!("{PREFIX}{:016x}.snap", hasher.finish())))
}

/// The template, unless its snapshot has yet to be made.
pub fn open(base: &Arc<Base>, folder: &Path) -> Result<Option<Template>> {
    match Snapshot::open(path(base, folder)?) {
        Ok(snapshot) => assemble(base, snapshot).map(Some),
        Err(SnapshotError::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(blame(&base.name, error.into())),
    }
}

/// Boots the kernel and saves it, in place of older snapshots. The caller holds the lock.
pub fn make(base: &Arc<Base>, folder: &Path) -> Result<Template> {
    let settings = &base.manifest.settings;
    let Frozen { memory, state } =
        Sandbox::around(base.start_vm(None, MEMORY)?, &base.name, settings).freeze(PATIENCE)?;

    for entry in std::fs::read_dir(folder).map_err(Error::file("read", folder))?.flatten() {
        if entry.file_name().to_string_lossy().contains(PREFIX) {
            // One that stays behind only takes up space.
            let _ = std::fs::remove_file(entry.path());
        }
    }

    let trial_path = folder.join(format!("{PREFIX}trial"));
    let trial = Snapshot::create(&trial_path, &memory, &state, &[])?;
    std::fs::remove_file(&trial_path).map_err(Error::file("remove", &trial_path))?;
    let working_set = record(&assemble(base, trial)?)?;
    assemble(base, Snapshot::create(path(base, folder)?, &memory, &state, &working_set)?)
}

/// The pages that a short run touches.
fn record(trial: &Template) -> Result<Vec<u32>> {
    let vm = trial.base.start_vm(Some((trial.snapshot.record()?, &trial.state)), MEMORY)?;
    let mut sandbox = Sandbox::around(vm, trial.name(), trial.settings());
    match sandbox.run(Command::new("sh").args(["-c", "true"]).timeout(Some(PATIENCE))) {
        Ok(report) if report.outcome == Outcome::Crashed => {
            return Err(Error::Crashed(report.crash.unwrap_or_default()));
        }
        // In an image without a shell, the search for one stands in for the run.
        Ok(_) | Err(Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. }) => {}
        Err(error) => return Err(error),
    }
    Ok(sandbox.working_set())
}

fn assemble(base: &Arc<Base>, snapshot: Snapshot) -> Result<Template> {
    let damaged =
        |reason: &str| Error::DamagedTemplate { name: base.name.clone(), reason: reason.into() };
    let state = State::decode(snapshot.state(), Hypervisor::get()?).map_err(damaged)?;
    if !(snapshot.len() as u64).is_multiple_of(abi::layout::BLOCK) {
        return Err(damaged("its snapshot is not of a guest's memory"));
    }
    Ok(Template { base: base.clone(), snapshot, state: Arc::new(state) })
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
