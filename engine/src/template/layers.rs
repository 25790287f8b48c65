//! The files that images are made of, each stored once however many templates use it.
//!
//! A layer is named by its hash. The folder `layers` has a hard link to each, by which a build finds
//! it, and so has each template that uses it. A template's folder is therefore whole by itself, and
//! a layer with one link is unused.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use abi::layout::MAX_IMAGE;
use rustix::fs::{CWD, Mode, OFlags};
use serde::{Deserialize, Serialize};
use thawbox_image::Tree;
use thawbox_snapshotter::unnamed;

use super::part::Part;
use super::{Progress, private};
use crate::{Error, Result};
use thawbox_vm::{Image, Shape};

/// Each layer slows a template's starts. So it builds on so many, and on more only if they are large.
const FEW_BASES: usize = 3;
const LARGE_BASE: u64 = 64 << 20;

/// A layer, as a manifest describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// Its BLAKE3 hash.
    #[serde(with = "hex")]
    pub hash: [u8; 32],
    /// Whether it is an EROFS image without any other.
    pub is_whole: bool,
    #[serde(flatten)]
    pub shape: Shape,
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(hash: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&blake3::Hash::from(*hash).to_hex())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u8; 32], D::Error> {
        let hash = blake3::Hash::from_hex(String::deserialize(deserializer)?);
        hash.map(Into::into).map_err(de::Error::custom)
    }
}

impl Layer {
    pub fn file_name(&self) -> String {
        let extension = if self.is_whole { "erofs" } else { "erofs-layer" };
        format!("{}.{extension}", blake3::Hash::from(self.hash).to_hex())
    }

    fn named(path: &Path, shape: Shape) -> Option<Self> {
        let hash = blake3::Hash::from_hex(path.file_stem()?.as_encoded_bytes()).ok()?.into();
        Some(Self { hash, is_whole: path.extension()? == "erofs", shape })
    }
}

/// Opens and maps the image of the template `name`.
pub fn open(name: &str, folder: &Path, layers: &[Layer]) -> Result<Image> {
    let damaged = |reason| Error::DamagedTemplate { name: name.into(), reason };
    let shapes = Vec::from_iter(layers.iter().map(|layer| layer.shape.clone()));
    Shape::total(&shapes).ok_or_else(|| damaged("its manifest describes no image".into()))?;
    let open_one = |layer: &Layer| {
        let path = folder.join(layer.file_name());
        let file = File::open(&path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => damaged("its image, or a layer of it, is missing".into()),
            _ => Error::file("open", &path)(cause),
        })?;
        match (file.metadata().map_err(Error::file("read", &path))?.len(), layer.shape.size) {
            (size, expected) if size == expected => Ok(file),
            (size, expected) => {
                Err(damaged(format!("its image has {size} bytes instead of {expected}")))
            }
        }
    };
    Ok(Image::map(shapes, layers.iter().map(open_one).collect::<Result<_>>()?)?)
}

pub fn hash_of(file: &File) -> io::Result<[u8; 32]> {
    let whole = Part::new(file, 0..file.metadata()?.len());
    Ok(blake3::Hasher::new().update_reader(whole)?.finalize().into())
}

/// A store's folder of layers.
pub struct Layers(pub PathBuf);

impl Layers {
    /// Puts the image of `tree` in `folder`. Content that the tree has read from a stored layer
    /// stays there, unless that is one of many small ones.
    pub fn write(
        &self,
        tree: &Tree,
        folder: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Layer>> {
        self.write_over(FEW_BASES, tree, folder, progress)
    }

    /// The same, copying the content of small layers only if there are more than `most_bases`.
    pub fn write_over(
        &self,
        most_bases: usize,
        tree: &Tree,
        folder: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Layer>> {
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
        let wanted = Vec::from_iter(tree.open_files().into_iter().map(identity));
        // A store can have more layers than a process may open.
        let is_safe = |(_, file): &(PathBuf, File)| {
            wanted.contains(&identity(file)) && file.lock_shared().is_ok()
        };
        let size = |file: &File| file.metadata().map_or(0, |status| status.len());
        let mut stored = Vec::from_iter(self.all()?.filter(is_safe));
        stored.sort_by_cached_key(|(path, file)| (Reverse(size(file)), path.clone()));
        stored.truncate(stored.partition_point(|it| size(&it.1) >= LARGE_BASE).max(most_bases));
        let offered = Vec::from_iter(stored.iter().map(|(_, file)| file));
        let mut bases = Vec::new();
        let top = self.add(folder, |file| {
            let mut report = |done, total| progress(Progress::Image { done, total });
            bases = match tree.write_erofs_layer(file, &offered, MAX_IMAGE, &mut report) {
                Err(thawbox_image::Error::TooLarge) => Err(Error::InvalidInput(format!(
                    "an image must fit in {}G; leave some files out",
                    MAX_IMAGE >> 30
                )))?,
                written => written?,
            };
            Ok(bases.is_empty())
        })?;

        let mut layers = vec![top];
        for base in bases {
            let (path, file) = &stored[base.index];
            let size = file.metadata().map_err(Error::file("read", path))?.len();
            let layer = Layer::named(path, Shape { size, used: base.used });
            layers.push(
                layer.ok_or_else(|| Error::file("use", path)(io::ErrorKind::InvalidFilename))?,
            );
            self.link(&layers[layers.len() - 1], file, folder)?;
        }
        Ok(layers)
    }

    /// Makes a layer in `folder` of what `fill` writes, which says whether that is a whole image.
    pub fn add(&self, folder: &Path, fill: impl FnOnce(&File) -> Result<bool>) -> Result<Layer> {
        let draft = folder.join("image");
        let file =
            unnamed::create(CWD, folder, OFlags::RDWR, Mode::from_raw_mode(private::FILE_MODE));
        let (file, is_named) = match file.map_err(Error::file("create", &draft))? {
            Some(file) => (file, false),
            None => (private::new_file(&draft)?, true),
        };
        let is_whole = fill(&file)?;
        let failed = || Error::file::<io::Error>("write", &draft);
        let shape = Shape::whole(file.metadata().map_err(failed())?.len());
        let layer = Layer { hash: hash_of(&file).map_err(failed())?, is_whole, shape };

        let (stored, own) = (self.0.join(layer.file_name()), folder.join(layer.file_name()));
        let is_sound =
            File::open(&stored).and_then(|it| hash_of(&it)).is_ok_and(|it| it == layer.hash);
        if is_sound && fs::hard_link(&stored, &own).is_ok() {
            if is_named {
                fs::remove_file(&draft).map_err(failed())?;
            }
            return Ok(layer);
        }
        file.sync_all().map_err(failed())?;
        if !is_named {
            unnamed::name(&file, CWD, &draft).map_err(failed())?;
        }
        // Written piece by piece, it is cached in small pages. Read again, it can be in huge ones.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        // Without hard links, each template simply has its own.
        match fs::hard_link(&draft, &own) {
            Ok(()) => fs::rename(&draft, &stored),
            Err(_) => fs::rename(&draft, &own),
        }
        .map(|()| layer)
        .map_err(failed())
    }

    /// Gives `folder` the layer that is open as `file`, which may be another store's. If no link can
    /// be made, the store gets a copy, which its later templates share.
    pub fn link(&self, layer: &Layer, file: &File, folder: &Path) -> Result<()> {
        let (stored, path) = (self.0.join(layer.file_name()), folder.join(layer.file_name()));
        if fs::hard_link(&stored, &path).or_else(|_| unnamed::name(file, CWD, &path)).is_ok() {
            return Ok(());
        }
        let mut copy = private::new_file(&path)?;
        let copied = io::copy(&mut Part::new(file, 0..layer.shape.size), &mut copy);
        copied.and_then(|_| copy.sync_all()).map_err(Error::file("write", &path))?;
        // Without hard links, each template simply has its own.
        let _ = fs::hard_link(&path, stored);
        Ok(())
    }

    /// Removes the layers that no template has and no build is using, and returns the bytes freed.
    pub fn sweep(&self) -> Result<u64> {
        let free = |(path, file): (PathBuf, File)| {
            let status = file.metadata().ok().filter(|status| status.nlink() == 1)?;
            file.try_lock().ok()?;
            fs::remove_file(path).ok().map(|()| status.blocks() * 512)
        };
        Ok(self.all()?.filter_map(free).sum())
    }

    fn all(&self) -> Result<impl Iterator<Item = (PathBuf, File)>> {
        let paths = super::names_in(&self.0)?.into_iter().map(|name| self.0.join(name));
        Ok(paths.filter_map(|path| File::open(&path).ok().map(|file| (path, file))))
    }
}
