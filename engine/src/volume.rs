//! Folders and files of the host that sandboxes see without a copy.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use abi::volume::{MAX_PATH, MAX_VOLUMES, Mount};
use thawbox_vm::{Service, Vm};
use thawbox_volumes::{Allowance, Root, Server};

use crate::error::remedy_for;
use crate::{Error, Result, Settings, VolumeMode, WorkerGroup};

/// A folder or file of the host, and where [a template's](crate::Template::with_volumes) sandboxes
/// see it. It is read on demand. Clones are cheap.
///
/// Whatever the guest does, it reaches nothing outside the folder and follows no link on the host. It
/// makes no device, setuid file or link that leads out, and changes nothing in a `.git` below the top.
///
/// ```no_run
/// use thawbox::{Command, Sandbox, Template, Volume, VolumeMode};
///
/// let data = Volume::open("data", "/data", VolumeMode::ReadOnly)?;
/// let results = Volume::open("results", "out", VolumeMode::ReadWrite)?.limit(1 << 30);
/// let template = Template::open("default")?.with_volumes([data, results])?;
/// Sandbox::start(&template)?.run(Command::new("sort").args(["/data/words", "-o", "out/sorted"]))?;
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone)]
pub struct Volume {
    host: Arc<Path>,
    guest: PathBuf,
    access: Granted,
}

/// All that the process which serves a volume needs of it.
#[derive(Clone, Debug)]
pub(crate) struct Granted {
    pub root: Arc<Root>,
    pub limit: Option<u64>,
    pub allowance: Option<Arc<Allowance>>,
}

/// A template's volumes, each after those that it lies in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Volumes(Vec<Volume>);

impl Volume {
    /// Opens `host`, following any links in that path. The volume stays with that folder or file if it
    /// is renamed. A relative `guest` starts at the template's working directory.
    pub fn open(
        host: impl AsRef<Path>,
        guest: impl Into<PathBuf>,
        mode: VolumeMode,
    ) -> Result<Self> {
        let host = host.as_ref();
        let root = Root::open(host, mode).map_err(|cause| {
            Error::Volume(format!("cannot mount {}: {cause}{}", host.display(), remedy_for(&cause)))
        })?;
        let access = Granted { root: Arc::new(root), limit: None, allowance: None };
        Ok(Self { host: host.into(), guest: guest.into(), access })
    }

    /// Lets each sandbox make it grow by this many bytes. The default is the sandbox's
    /// [limit on its disk](crate::Options::disk).
    #[must_use]
    pub fn limit(self, bytes: u64) -> Self {
        Self { access: Granted { limit: Some(bytes), ..self.access }, ..self }
    }

    /// Has what sandboxes add to it count as [the disk of `group`](WorkerGroup::disk), and so stop at
    /// that group's limit.
    pub fn counted_in(self, group: &WorkerGroup) -> Result<Self> {
        Ok(Self { access: Granted { allowance: Some(group.allowance()?), ..self.access }, ..self })
    }

    /// The same folder or file, at another place in the sandbox.
    #[must_use]
    pub fn at(self, guest: impl Into<PathBuf>) -> Self {
        Self { guest: guest.into(), ..self }
    }

    /// The path that it was opened by.
    pub fn host(&self) -> &Path {
        &self.host
    }

    /// Its path in the sandbox.
    pub fn guest(&self) -> &Path {
        &self.guest
    }

    /// What becomes of a sandbox's writes.
    pub fn mode(&self) -> VolumeMode {
        self.access.root.mode()
    }

    /// The same, with an absolute path in the sandbox that has no `.` or `..`.
    fn settled(self, settings: &Settings) -> Result<Self> {
        let mut guest = PathBuf::from("/");
        for part in Path::new(&settings.workdir).join(&self.guest).components() {
            match part {
                Component::Normal(name) => guest.push(name),
                Component::ParentDir => _ = guest.pop(),
                _ => {}
            }
        }
        let bytes = guest.as_os_str().as_bytes();
        let reason = if guest.parent().is_none() {
            "that would hide all its programs; choose a folder"
        } else if bytes.contains(&0) || bytes.len() > MAX_PATH {
            "no file can have that path"
        } else {
            return Ok(self.at(guest));
        };
        Err(self.failure(reason))
    }

    pub(crate) fn failure(&self, reason: impl fmt::Display) -> Error {
        let (host, guest) =
            (self.host.display(), crate::printable(self.guest.as_os_str().as_bytes()));
        Error::Volume(format!("cannot mount {host} at {guest} in the sandbox: {reason}"))
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Volume({}:{}:{})", self.host.display(), self.guest.display(), self.mode().name())
    }
}

impl Volumes {
    pub fn new(volumes: impl IntoIterator<Item = Volume>, settings: &Settings) -> Result<Self> {
        let settled = volumes.into_iter().map(|volume| volume.settled(settings));
        let mut volumes = settled.collect::<Result<Vec<_>>>()?;
        volumes.sort_by(|one, other| one.guest.cmp(&other.guest));
        if let Some([one, other]) = volumes.array_windows().find(|[a, b]| a.guest == b.guest) {
            return Err(other.failure(format_args!("{} is there already", one.host.display())));
        }
        match volumes.get(MAX_VOLUMES) {
            Some(extra) => Err(extra.failure(format_args!("it can have {MAX_VOLUMES} volumes"))),
            None => Ok(Self(volumes)),
        }
    }

    pub fn all(&self) -> &[Volume] {
        &self.0
    }

    pub fn granted(&self) -> Vec<Granted> {
        self.0.iter().map(|volume| volume.access.clone()).collect()
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mount =
            |it: &Volume| Mount { path: it.guest.as_os_str().as_bytes().into(), mode: it.mode() };
        self.0.iter().map(mount).collect()
    }

    /// Whether a guest's writes can reach the host.
    pub fn any_writable(&self) -> bool {
        self.0.iter().any(|volume| volume.mode() == VolumeMode::ReadWrite)
    }
}

/// Two that are equal can be served by the same worker.
impl PartialEq for Granted {
    fn eq(&self, other: &Self) -> bool {
        let allowance = |it: &Self| it.allowance.as_ref().map(Arc::as_ptr);
        self.root == other.root && self.limit == other.limit && allowance(self) == allowance(other)
    }
}

/// Has `vm` answer its guest's calls for these volumes. `disk` is the limit for those that have none.
pub(crate) fn serve(vm: &mut Vm, volumes: &[Granted], disk: u64) {
    struct Served(Server);

    impl Service for Served {
        fn answer(&mut self, window: &mut [u8], argument: u64) -> u64 {
            self.0.answer(window, argument)
        }

        fn reset(&mut self) {
            self.0.reset();
        }
    }

    if !volumes.is_empty() {
        let roots = volumes.iter().map(|it| (it.root.clone(), it.limit.unwrap_or(disk)));
        let allowances = volumes.iter().map(|it| it.allowance.clone());
        vm.serve_volumes(Box::new(Served(Server::new(roots).sharing(allowances))));
    }
}
