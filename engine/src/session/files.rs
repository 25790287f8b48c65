//! Reading and writing single files of a guest, with no program in the guest.
//!
//! These calls are made of exports, imports and listings, which every kernel has had. What the guest
//! says is bounded here: the size of a file, the length of a path, and the links that are followed.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::spawn::resolve;
use super::{Session, Transfer};
use crate::{Entry, EntryKind, Error, Result, printable};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

impl Session {
    /// Reads a whole file, through symbolic links. One of more than `max_size` bytes is not read,
    /// and gives an [`Error::GuestFile`] of the kind [`ErrorKind::FileTooLarge`].
    ///
    /// ```no_run
    /// # use thawbox::{Command, Sandbox, Template};
    /// # let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// sandbox.write("words", "b\na\n")?;
    /// sandbox.run(Command::new("sort").args(["words", "-o", "sorted"]))?;
    /// assert_eq!(sandbox.read("sorted", 1 << 20)?, b"a\nb\n");
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn read(&mut self, path: impl AsRef<Path>, max_size: u64) -> Result<Vec<u8>> {
        let bytes = self.read_with(&path, Transfer::default(), |size, content| {
            let mut bytes = Vec::new();
            (size <= max_size).then(|| content.read_to_end(&mut bytes).and(Ok(bytes))).transpose()
        })?;
        let reason = || format!("it has more than {max_size} bytes");
        bytes.ok_or_else(|| refusal(path.as_ref(), ErrorKind::FileTooLarge, reason()))
    }

    /// Calls `take` with a file's size and content. The size is the guest's word, and only as much
    /// is sent as `take` reads. A folder or a pipe gives an [`Error::GuestFile`] of the kind
    /// [`ErrorKind::InvalidInput`].
    pub fn read_with<T>(
        &mut self,
        path: impl AsRef<Path>,
        options: Transfer,
        take: impl FnOnce(u64, &mut dyn Read) -> io::Result<T>,
    ) -> Result<T> {
        let (mut take, mut taken) = (Some(take), None);
        // An error is what ends an export early.
        let stop = || Err(ErrorKind::Interrupted.into());
        let exported = self.export(&path, options, |entry, content| {
            let EntryKind::File { size } = entry.kind else { return stop() };
            let (Some(take), mut content) = (take.take(), content.take(size)) else {
                return stop();
            };
            taken = Some(take(size, &mut content));
            if content.limit() > 0 { stop() } else { Ok(()) }
        });
        match (exported, taken) {
            (Ok(()) | Err(Error::Archive(_)), Some(taken)) => taken.map_err(Error::Archive),
            (Ok(()) | Err(Error::Archive(_)), None) => Err(not_a_file(path.as_ref())),
            (Err(error), _) => Err(error),
        }
    }

    /// Makes or overwrites a file of the template's user, as [`write_from`](Self::write_from) does.
    pub fn write(&mut self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let content = content.as_ref();
        self.write_from(path, self.user(), content.len() as u64, content)
    }

    /// Writes `size` bytes to a file as a program would: through symbolic links, and keeping the mode
    /// of a file that is there. The file, and any folders that were missing, go to `owner`, a user
    /// and a group. A failure leaves the old content.
    pub fn write_from(
        &mut self,
        path: impl AsRef<Path>,
        owner: (u32, u32),
        size: u64,
        content: impl Read,
    ) -> Result<()> {
        let (real, earlier) = self.follow_links(path.as_ref())?;
        // The guest lists a device as a file, and an import would put a file in its place.
        if ["/dev", "/proc", "/sys"].iter().any(|it| real.starts_with(it))
            && !real.starts_with("/dev/shm")
        {
            let reason = "it is the kernel's; write to it with a command";
            return Err(refusal(path.as_ref(), ErrorKind::PermissionDenied, reason));
        }
        let mode = match earlier {
            Some(Entry { kind: EntryKind::File { .. }, mode, .. }) => mode,
            Some(_) => return Err(not_a_file(path.as_ref())),
            None => self.create_dir_all(real.parent().unwrap_or(&real), owner).and(Ok(0o644))?,
        };
        self.import_one(&real, EntryKind::File { size }, mode, owner, content)
    }

    /// Puts a file of the template's user at `path`, in place of any file or link, as `install -D`
    /// does. It looks at nothing first, so it is quicker than [`write`](Self::write).
    pub fn install(&mut self, path: impl AsRef<Path>, mode: u16, content: &[u8]) -> Result<()> {
        let kind = EntryKind::File { size: content.len() as u64 };
        self.import_one(path.as_ref(), kind, mode, self.user(), content)
    }

    /// Makes a folder, and those above it, for `owner`. Returns whether any was missing.
    pub fn create_dir_all(&mut self, path: impl AsRef<Path>, owner: (u32, u32)) -> Result<bool> {
        let mut missing = Vec::new();
        for folder in path.as_ref().ancestors() {
            match self.try_stat(folder, true)?.map(|entry| entry.kind) {
                None => missing.push(folder),
                Some(EntryKind::Folder) => break,
                Some(_) => {
                    return Err(refusal(folder, ErrorKind::NotADirectory, "it is not a folder"));
                }
            }
        }
        for folder in missing.iter().rev() {
            self.import_one(folder, EntryKind::Folder, 0o755, owner, io::empty())?;
        }
        Ok(!missing.is_empty())
    }

    /// Where the links at the end of `path` lead, and what is there.
    fn follow_links(&mut self, path: &Path) -> Result<(PathBuf, Option<Entry>)> {
        let whole = resolve(&self.profile.settings, Some(path))?;
        let mut real = PathBuf::from(OsString::from_vec(whole));
        for _ in 0..=MAX_LINKS {
            if real.as_os_str().len() >= libc::PATH_MAX as usize {
                return Err(refusal(path, ErrorKind::InvalidFilename, "its path is too long"));
            }
            match self.try_stat(&real, false)? {
                Some(Entry { kind: EntryKind::Symlink { target }, .. }) => {
                    real.pop();
                    real.push(OsStr::from_bytes(&target));
                }
                entry => return Ok((real, entry)),
            }
        }
        Err(refusal(path, ErrorKind::InvalidInput, "too many levels of symbolic links"))
    }

    fn import_one(
        &mut self,
        path: &Path,
        kind: EntryKind,
        mode: u16,
        (uid, gid): (u32, u32),
        content: impl Read,
    ) -> Result<()> {
        let modified = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        let entry = Entry { path: Vec::new(), kind, mode, uid, gid, modified };
        self.import(path, Transfer::default(), |archive| archive.append(&entry, content))
    }

    fn user(&self) -> (u32, u32) {
        (self.profile.settings.uid, self.profile.settings.gid)
    }
}

fn not_a_file(path: &Path) -> Error {
    refusal(path, ErrorKind::InvalidInput, "it is a folder, or something else that is no file")
}

fn refusal(path: &Path, kind: ErrorKind, reason: impl Into<String>) -> Error {
    let path = printable(path.as_os_str().as_bytes());
    Error::GuestFile { path, cause: io::Error::new(kind, reason.into()) }
}
