//! Replaces a file so that readers, and the disk after a crash, see all of it or none of it.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Error, Result};

/// Lets `fill` write a new file, then puts it at `path`. On failure `path` is as it was.
pub fn replace(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<File> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".draft-")
        // As for any new file, the umask decides.
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(Error::file("create", path))?;
    fill(draft.as_file())?;
    draft.as_file().sync_all().map_err(Error::file("write", path))?;
    let file = draft.persist(path).map_err(Error::file("replace", path))?;
    File::open(folder).and_then(|f| f.sync_all()).map_err(Error::file("sync", folder))?;
    Ok(file)
}
