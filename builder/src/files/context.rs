//! The host's folder that a Dockerfile copies from.
//!
//! It is read only as far as it is asked about. Each file is opened from the folder's descriptor by
//! a call that follows no link, so nothing outside is reached, even if the folder changes meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};
use thawbox::image::{Kind, Node, Timestamp};
use thawbox::{Error, Result};

use super::{Files, Ignore, resolve};
use crate::refusal;

const IGNORE_FILE: &str = ".dockerignore";

/// A folder of the host's, less what its `.dockerignore` leaves out. Its files count as root's.
pub struct Context {
    path: PathBuf,
    root: File,
    ignore: Ignore,
}

impl Context {
    /// The most bytes in a Dockerfile, or in a list of what to ignore.
    pub const MAX_TEXT: u64 = 4 << 20;

    /// Opens `folder`. `ignore` is the text that takes the place of its own `.dockerignore`.
    pub fn open(folder: &Path, ignore: Option<Vec<u8>>) -> Result<Self> {
        let root = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let root = root.map_err(|errno| {
            refusal(format!("cannot open the context {}: {errno}", folder.display()))
        })?;
        let whole = Self { path: folder.into(), root: root.into(), ignore: Ignore::default() };
        let text = match ignore {
            Some(text) => text,
            None => whole.read(IGNORE_FILE.as_ref())?.unwrap_or_default(),
        };
        Ok(Self { ignore: Ignore::parse(&crate::decode(&text))?, ..whole })
    }

    /// The small file that `path` leads to within the folder, if there is anything at `path`.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        if self.node(path)?.is_none() {
            return Ok(None);
        }
        let (file, mut text) = (self.open_file(&resolve(self, path)?)?, Vec::new());
        file.take(Self::MAX_TEXT + 1).read_to_end(&mut text).map_err(self.failed(path))?;
        match text.len() as u64 > Self::MAX_TEXT {
            true => Err(self.failed(path)(ErrorKind::FileTooLarge.into())),
            false => Ok(Some(text)),
        }
    }

    fn reach(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (flags, path) = (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Path::new(".").join(path));
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(rustix::fs::openat2(&self.root, path, flags, Mode::empty(), within)?.into())
    }

    fn open_file(&self, path: &Path) -> Result<File> {
        // It may have become a pipe, which must not be waited for.
        let file =
            self.reach(path, OFlags::RDONLY | OFlags::NONBLOCK).map_err(self.failed(path))?;
        match file.metadata().map_err(self.failed(path))?.is_file() {
            true => Ok(file),
            false => Err(self.failed(path)(io::Error::other("it is not a regular file"))),
        }
    }

    /// Whether an exception brings back anything from a folder that is ignored.
    fn has_exception_in(&self, folder: &Path) -> bool {
        let is_kept = |name: &OsString| matches!(self.node(&folder.join(name)), Ok(Some(_)));
        self.ignore.may_keep_below(folder)
            && self.names_in(folder).is_ok_and(|names| names.iter().any(is_kept))
    }

    fn failed(&self, path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| refusal(format!("cannot read {:?}: {cause}", self.path.join(path)))
    }
}

impl Files for Context {
    fn node(&self, path: &Path) -> Result<Option<(Node, u128)>> {
        if self.ignore.leaves_out(path) && !self.has_exception_in(path) {
            return Ok(None);
        }
        let file = match self.reach(path, OFlags::PATH) {
            Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            file => file.map_err(self.failed(path))?,
        };
        let status = file.metadata().map_err(self.failed(path))?;
        let kind = match status.file_type() {
            it if it.is_dir() => Kind::Folder,
            it if it.is_file() => Kind::File("".into()),
            it if it.is_fifo() => Kind::Fifo,
            it if it.is_symlink() => {
                let target = rustix::fs::readlinkat(&file, "", Vec::new());
                let target = target.map_err(|errno| self.failed(path)(errno.into()))?;
                Kind::Symlink(OsString::from_vec(target.into_bytes()).into())
            }
            // Sockets and devices mean nothing in a sandbox.
            _ => return Ok(None),
        };
        let mut node = Node::new(kind, (status.mode() & 0o7777) as u16);
        node.metadata.modified = Timestamp::modified(&status);
        Ok(Some((node, u128::from(status.dev()) << 64 | u128::from(status.ino()))))
    }

    fn names_in(&self, folder: &Path) -> Result<Vec<OsString>> {
        let list = || -> io::Result<Vec<OsString>> {
            let entries = Dir::new(self.reach(folder, OFlags::DIRECTORY)?)?;
            entries.map(|it| Ok(OsStr::from_bytes(it?.file_name().to_bytes()).into())).collect()
        };
        let mut names = list().map_err(self.failed(folder))?;
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    fn open(&self, path: &Path) -> Result<Option<File>> {
        self.open_file(path).map(Some)
    }
}
