//! The cache of builds: the files as each step has left them.
//!
//! `steps/KEY` is like a template's folder without snapshots. Its layers are hard links, so a step
//! takes room only for what it has changed, and shares that with the templates that come of it.
//! Nothing here is synced or locked for readers: an entry that is not whole is simply a miss.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use thawbox_image::Tree;

use super::layers::Layer;
use super::manifest::Manifest;
use super::{Base, Progress, Store, Template, leftovers, names_in};
use crate::{Error, Options, Result, Session, Settings, Tools, Workers};

const FOLDER: &str = "steps";

/// A hash of all that decides what a step makes.
pub type StepKey = [u8; 32];

/// The files after one step of a build. It stays whole if the store's cache is emptied.
#[derive(Clone)]
pub struct Step(Arc<Base>);

/// The sandbox in which a [`Step`] is [changed](Step::change).
#[derive(Clone, Default)]
pub struct StepSandbox {
    /// Its memory and disk.
    pub options: Options,
    /// Where it runs, if not in this process.
    pub workers: Option<Workers>,
    /// What it may use.
    pub tools: Option<Tools>,
}

impl Step {
    /// Two steps with the same have the same files.
    pub fn id(&self) -> StepKey {
        hash(&self.0.manifest.image).finalize().into()
    }

    /// What its maker has [kept](Store::keep_step) with it.
    pub fn note(&self) -> &str {
        &self.0.settings().description
    }

    /// Its files.
    pub fn tree(&self) -> Result<Tree> {
        self.0.tree()
    }

    /// Boots a sandbox with these files, and returns them as `work` leaves them. New content, of at
    /// most `max_bytes`, is kept in a nameless file in `scratch`.
    pub fn change(
        &self,
        sandbox: &StepSandbox,
        (scratch, max_bytes): (&Path, u64),
        work: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<Tree> {
        let base = self.0.in_workers(sandbox.workers.clone());
        let mut session = base.boot_session(base.limits(sandbox.options))?;
        sandbox.tools.iter().try_for_each(|tools| session.grant(tools))?;
        work(&mut session)?;
        session.remove_granted_files()?;
        session.apply_changes_within(self.tree()?, scratch, max_bytes)
    }

    /// Keeps the layers in the store, where the next step's image can build on them.
    fn pinned(base: Base) -> Result<Self> {
        let pinned = base.image.files.iter().try_for_each(File::lock_shared);
        pinned.map(|()| Self(Arc::new(base))).map_err(Error::system("lock a layer"))
    }
}

impl Template {
    /// Differs for every build or snapshot, and so can be part of a [`StepKey`].
    pub fn id(&self) -> StepKey {
        let Manifest { image, build, .. } = &self.base.manifest;
        hash(image).update(&build.to_le_bytes()).finalize().into()
    }
}

impl Store {
    /// The step that was kept under `key`, if it is still there.
    pub fn step(&self, key: &StepKey) -> Option<Step> {
        let name = name_of(key);
        let folder = self.path().join(FOLDER).join(&name);
        let base = Base::open(self, &name, &folder, Manifest::read(&name, &folder).ok()?).ok()?;
        // The time only orders what is trimmed.
        let _ = File::open(&folder).and_then(|it| it.set_modified(SystemTime::now()));
        Step::pinned(base).ok()
    }

    /// Writes `tree` as a step, and caches it if it has a key, in place of any with that key.
    pub fn keep_step(
        &self,
        key: Option<&StepKey>,
        (tree, note): (&Tree, String),
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Step> {
        // Its name is that of nobody else's work, so builds never wait for each other here.
        let marker = leftovers::marker(&self.private_folder("staging")?)?;
        let name = name_of(blake3::hash(marker.path().as_os_str().as_encoded_bytes()).as_bytes());
        let staging = self.stage(&name, progress)?;
        let write = || {
            let image = self.layers()?.write_over(usize::MAX, tree, &staging.folder, progress)?;
            let (env, workdir) = (Default::default(), "/".into());
            let settings = Settings { env, workdir, description: note, ..Settings::default() };
            let manifest = Manifest::new(image, settings);
            manifest.write(&staging.folder)?;
            let base = Base::open(self, &name, &staging.folder, manifest)?;
            let step =
                Step::pinned(Base { _marker: key.is_none().then(|| marker.into()), ..base })?;
            if let Some(key) = key {
                let folder = self.private_folder(FOLDER)?.join(name_of(key));
                // If another build has just put its own there, that is as good.
                let _ = super::store::exchange(&staging.folder, &folder);
            }
            Ok(step)
        };
        let step = write();
        staging.retire();
        step
    }

    /// The bytes that the cached steps take, beyond what templates need too.
    pub fn steps_size(&self) -> Result<u64> {
        let mut files = Vec::from_iter(self.steps()?.iter().flat_map(|it| files_in(it)));
        files.sort_by_key(MetadataExt::ino);
        let names = files.chunk_by(|a, b| a.ino() == b.ino());
        // One more link is in `layers`.
        let own = names.filter(|names| names[0].nlink() <= names.len() as u64 + 1);
        Ok(own.map(|names| names[0].blocks() * 512).sum())
    }

    /// Removes the cached steps that were used longest ago, until the rest take at most `bytes`.
    /// Returns the bytes freed.
    pub fn trim_steps(&self, bytes: u64) -> Result<u64> {
        let (mut seen, mut kept, mut freed) = (HashSet::new(), 0, 0);
        let steps = self.steps()?;
        for folder in &steps {
            let files = files_in(folder);
            let new = files.iter().filter(|it| seen.insert(it.ino()));
            kept += new.map(|it| it.blocks() * 512).sum::<u64>();
            if (kept > bytes || bytes == 0) && fs::remove_dir_all(folder).is_ok() {
                let own = files.iter().filter(|it| it.nlink() == 1);
                freed += own.map(|it| it.blocks() * 512).sum::<u64>();
            }
        }
        Ok(freed + if steps.is_empty() { 0 } else { self.layers()?.sweep()? })
    }

    /// How many cached steps have a link to `layer`.
    pub(super) fn steps_with(&self, layer: &Layer) -> u64 {
        let (steps, name) = (self.steps().unwrap_or_default(), layer.file_name());
        steps.iter().filter(|folder| folder.join(&name).exists()).count() as u64
    }

    /// Their folders, the one used last first.
    fn steps(&self) -> Result<Vec<PathBuf>> {
        let folder = self.path().join(FOLDER);
        let mut steps = Vec::from_iter(names_in(&folder)?.iter().map(|name| folder.join(name)));
        steps.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
        steps.reverse();
        Ok(steps)
    }
}

fn name_of(key: &StepKey) -> String {
    blake3::Hash::from(*key).to_string()
}

fn hash(layers: &[Layer]) -> blake3::Hasher {
    let mut hasher = blake3::Hasher::new();
    layers.iter().for_each(|layer| _ = hasher.update(&layer.hash));
    hasher
}

/// What cannot be read has just been removed.
fn files_in(folder: &Path) -> Vec<fs::Metadata> {
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|it| it.metadata()).collect()
}
