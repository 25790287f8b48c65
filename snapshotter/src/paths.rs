//! The names of the files that lie beside a snapshot.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Id;

pub const DRAFT_PREFIX: &str = ".snapshot-draft-";
pub const LAYER_EXTENSION: &str = "layer";
pub const FLAT_EXTENSION: &str = "flat";

pub fn layer_name(id: Id) -> String {
    format!("{id}.{LAYER_EXTENSION}")
}

/// Where the snapshot at `snapshot` looks for a layer.
pub fn layer_path(snapshot: &Path, id: Id) -> PathBuf {
    snapshot.with_file_name(layer_name(id))
}

pub fn flat_path(snapshot: &Path) -> PathBuf {
    snapshot.with_added_extension(FLAT_EXTENSION)
}

/// Whether `path` leads to `file`.
pub fn names(path: &Path, file: &File) -> bool {
    let identity = |status: fs::Metadata| (status.dev(), status.ino());
    let found = fs::metadata(path).map(identity);
    found.is_ok_and(|found| file.metadata().is_ok_and(|status| identity(status) == found))
}
