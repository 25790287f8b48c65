//! Files and folders that only their user can reach, whatever the umask. A snapshot holds all that
//! was in a sandbox's memory.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::{Error, Result};

pub const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// Makes the folder and those above it. One that is there already, as in a store that was copied,
/// is closed to others.
pub fn folder(path: &Path) -> Result<()> {
    let make = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
        match fs::metadata(path)?.permissions().mode() & 0o077 {
            0 => Ok(()),
            _ => fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE)),
        }
    };
    make().map_err(Error::file("create", path))
}

/// Makes a folder that must not exist yet.
pub fn new_folder(path: &Path) -> Result<()> {
    DirBuilder::new().mode(FOLDER_MODE).create(path).map_err(Error::file("create", path))
}

/// Makes a file that must not exist yet.
pub fn new_file(path: &Path) -> Result<File> {
    options().read(true).create_new(true).open(path).map_err(Error::file("create", path))
}

pub fn options() -> OpenOptions {
    File::options().write(true).mode(FILE_MODE).clone()
}
