//! Looking into a store: what a template is made of, whether it is sound, and what can go.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use thawbox_snapshotter::{DamagedCopy, Snapshot, Summary};

use super::manifest::Stamp;
use super::snapshots::Kind;
use super::{Base, Info, Store, layers, names_in};
use crate::{Error, Result};

/// How many other snapshots a new one is compared with.
const MAX_DONORS: usize = 32;
/// How many files those may hold open together. One at the end of a long line has dozens.
const MAX_DONOR_FILES: usize = 96;

/// What a stored template is made of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Details {
    /// Its settings and age.
    pub info: Info,
    /// The layers of its image, the newest first.
    pub image: Vec<ImageLayer>,
    /// Its snapshots, each with its kind: `idle`, `warm`, `live` or `disk`.
    pub snapshots: Vec<(&'static str, Summary)>,
}

/// One file of a template's image.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImageLayer {
    /// Its BLAKE3 hash, in hexadecimal.
    pub hash: String,
    /// Its size.
    pub bytes: u64,
    /// How many other templates share it.
    pub shared_with: u64,
}

impl Store {
    /// Describes a template's files. It needs no KVM.
    pub fn inspect(&self, name: &str) -> Result<Details> {
        let (base, snapshots) = self.open_stored(name)?;
        let image = base.manifest.image.iter().zip(&base.image.files).map(|(layer, file)| {
            let links = file.metadata().map_or(0, |status| status.nlink());
            let hash = blake3::Hash::from(layer.hash).to_string();
            // One link is this template's, and one is the store's.
            let shared_with = links.saturating_sub(2 + self.steps_with(layer));
            ImageLayer { hash, bytes: layer.shape.size, shared_with }
        });
        let summaries = snapshots.iter().map(|(kind, it)| Ok((kind.name(), it.summary()?)));
        let snapshots = summaries.collect::<Result<_>>().map_err(|error| error.blaming(name))?;
        Ok(Details { info: base.manifest.clone().into_info(), image: image.collect(), snapshots })
    }

    /// Checks every byte of a template's image and snapshots. It needs no KVM.
    ///
    /// A damaged cache is no error: it is made again from its snapshot, and returned. Sandboxes
    /// that were started from it may have gone wrong, and an open template is then no longer
    /// [current](super::Template::is_current).
    pub fn verify(&self, name: &str) -> Result<Vec<DamagedCopy>> {
        let (base, snapshots) = self.open_stored(name)?;
        verify(&base, &snapshots)
    }

    /// Removes what killed writers left, the cached steps of builds, and the files that no template
    /// needs. It is safe beside running sandboxes and other processes. Returns the bytes freed.
    pub fn collect_garbage(&self) -> Result<u64> {
        let staging = self.path().join("staging");
        let before = unshared_size(&staging);
        self.clear_staging(None)?;
        let mut freed = before.saturating_sub(unshared_size(&staging)) + self.trim_steps(0)?;
        for name in self.list()? {
            let (_lock, folder) = (self.lock(&name, &mut |_| {})?, self.folder(&name)?);
            if folder.exists() {
                freed += thawbox_snapshotter::tidy(folder)?.bytes;
            }
        }
        Ok(freed + if self.path().exists() { self.layers()?.sweep()? } else { 0 })
    }

    /// A template with the snapshots that it has on disk, whichever kernel and CPU they are for.
    pub(super) fn open_stored(&self, name: &str) -> Result<(Base, Vec<(Kind, Snapshot)>)> {
        let folder = self.folder(name)?;
        let open = || {
            let base = Base::clone(&*self.base(name, &folder)?);
            let snapshots =
                stored_snapshots(&base, &folder).map_err(|error| error.blaming(name))?;
            Ok((base, snapshots))
        };
        match open() {
            // What looks like damage may be a replacement under way.
            Err(Error::DamagedTemplate { .. }) => {
                self.lock(name, &mut |_| {}).and_then(|_lock| open())
            }
            opened => opened,
        }
    }

    /// The newest snapshots of the store's templates, in which a new one may find its pages. Those
    /// of the template that it will replace are left out, or they would never be freed.
    pub(super) fn donors(&self, replaced: &str) -> Vec<Snapshot> {
        let folders = self
            .list()
            .unwrap_or_default()
            .into_iter()
            .filter(|name| name != replaced)
            .flat_map(|name| self.folder(&name));
        let paths = folders.flat_map(|folder| snapshot_paths(&folder).unwrap_or_default());
        let age = |path: &Path| fs::metadata(path).and_then(|status| status.modified()).ok();
        let mut paths = Vec::from_iter(paths.map(|(_, path)| (age(&path), path)));
        paths.sort();
        let mut room = MAX_DONOR_FILES;
        let fits =
            |it: &Snapshot| room.checked_sub(it.files().len()).map(|left| room = left).is_some();
        let newest = paths.iter().rev().take(MAX_DONORS);
        newest.flat_map(|(_, path)| Snapshot::open(path)).filter(fits).collect()
    }
}

pub fn stored_snapshots(base: &Base, folder: &Path) -> Result<Vec<(Kind, Snapshot)>> {
    let paths = match base.manifest.is_live {
        true => base.manifest.live_snapshots().map(|(it, name)| (it, folder.join(name))).collect(),
        false => snapshot_paths(folder)?,
    };
    paths.into_iter().map(|(kind, path)| Ok((kind, Snapshot::open(path)?))).collect()
}

pub fn verify(base: &Base, snapshots: &[(Kind, Snapshot)]) -> Result<Vec<DamagedCopy>> {
    for (layer, file) in base.manifest.image.iter().zip(&base.image.files) {
        if layers::hash_of(file).map_err(Error::system("read the image"))? != layer.hash {
            return Err(base.damaged("its image fails its checksum"));
        }
    }
    let mut mended = Vec::new();
    for (_, snapshot) in snapshots {
        let damaged = snapshot.verify().map_err(|error| Error::from(error).blaming(&base.name))?;
        if !damaged.is_empty() {
            snapshot.flat()?;
            Stamp::renew(&base.folder).map_err(Error::file("write in", &base.folder))?;
        }
        mended.extend(damaged);
    }
    Ok(mended)
}

fn snapshot_paths(folder: &Path) -> Result<Vec<(Kind, PathBuf)>> {
    let mut names = names_in(folder)?;
    names.sort();
    let of_kind =
        |name: std::ffi::OsString| Some((Kind::of_file(name.to_str()?)?, folder.join(name)));
    Ok(names.into_iter().filter_map(of_kind).collect())
}

/// The room taken below `path` by files that have no other name.
fn unshared_size(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(status) if status.is_dir() => {
            names_in(path).into_iter().flatten().map(|name| unshared_size(&path.join(name))).sum()
        }
        Ok(status) if status.nlink() == 1 => status.blocks() * 512,
        _ => 0,
    }
}
