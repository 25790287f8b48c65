//! The folder of templates.
//!
//! `templates/NAME` is always a whole template: it is built as `staging/NAME` and then renamed.
//! Writers hold a lock on `locks/NAME`, which dies with them; readers normally take none.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use thawbox_image::Tree;

use super::clients::with_clients;
use super::layers::Layers;
use super::manifest::{Manifest, Stamp};
use super::{Base, Info, Progress, Template, leftovers, names_in, private, snapshots, sync};
use crate::options::Limits;
use crate::{Error, Options, RestoreMode, Result, Runtime, Settings, Workers, kernel, trace};
use thawbox_vm::{Hypervisor, Kernel};

/// A folder of [`Template`]s, private to its user. Any number of processes may share it.
///
/// ```no_run
/// use thawbox::{Settings, Store, image};
///
/// let (mut tree, _) = image::host::default_tree()?;
/// tree.insert("/etc/motd", image::Node::file("hello\n"))?;
/// let template = Store::from_env()?.create("greeter", &tree, Settings::default(), &mut |_| {})?;
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    pub(crate) kernel: &'static Kernel,
    worker: Option<PathBuf>,
    disks: PathBuf,
    pub(super) import_memory: u64,
    pub(crate) syncs_once: bool,
}

/// The right to write one template, and the empty folder in which to do so.
pub(super) struct Staging<'a> {
    store: &'a Store,
    name: &'a str,
    pub folder: PathBuf,
    /// The folder stays as a leftover, for [`Store::sync`] to clear.
    is_left: bool,
    _lock: File,
}

impl Store {
    /// The store in `root`, which is made when something is first written.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let (root, import_memory): (PathBuf, _) = (root.into(), Settings::USUAL_MEMORY);
        Self {
            disks: root.join("disks"),
            root,
            kernel: &kernel::LINUX,
            worker: None,
            import_memory,
            syncs_once: false,
        }
    }

    /// Keeps the guests that make templates in jailed [`Workers`] of `program`: those of a build's
    /// commands, and those that snapshots are made of. By default they are in this process.
    #[must_use]
    pub fn worker(self, program: impl Into<PathBuf>) -> Self {
        Self { worker: Some(program.into()), ..self }
    }

    /// Has the sandboxes of its templates make their disks where those of `other` do.
    #[must_use]
    pub fn with_disks_of(self, other: &Self) -> Self {
        Self { disks: other.disks.clone(), ..self }
    }

    /// The most memory that an [imported](Self::import) template can give its sandboxes. The default
    /// is [the usual](Settings::USUAL_MEMORY).
    #[must_use]
    pub fn max_import_memory(self, bytes: u64) -> Self {
        Self { import_memory: bytes, ..self }
    }

    /// Has `workers` get ready for a first sandbox from this store, which will be restored in `mode`,
    /// while the caller does other work.
    pub fn start_early(&self, workers: &Workers, mode: RestoreMode) {
        workers.start_early(mode, self.disks());
    }

    /// Workers for one piece of work, which end with it.
    pub(crate) fn new_workers(&self) -> Option<Workers> {
        self.worker.as_ref().map(Workers::new)
    }

    /// `$THAWBOX_HOME`, else `$XDG_DATA_HOME/thawbox`, else `~/.local/share/thawbox`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let data = || {
            let xdg =
                variable("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            xdg.or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        };
        let root = variable("THAWBOX_HOME").map(PathBuf::from);
        root.or_else(|| Some(data()?.join("thawbox"))).map(Self::at).ok_or(Error::NoHome)
    }

    /// The store's folder.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Opens a template. [`Template::DEFAULT`] is built if it is missing, and snapshots are remade
    /// if the guest's kernel or the CPU has changed; only then is `progress` called. What a killed
    /// writer has left in the store is removed.
    pub fn open(&self, name: &str, progress: &mut dyn FnMut(Progress)) -> Result<Template> {
        let folder = self.folder(name)?;
        self.clear_leftovers();
        let base = || self.base(name, &folder);
        match trace::phase("open template", || snapshots::open(&base()?, &folder)) {
            Ok(Some(template)) => return Ok(template),
            Err(Error::UnknownTemplate(_)) if name == Template::DEFAULT => _ = Hypervisor::get()?,
            // What looks like damage may be a replacement under way.
            Ok(None) | Err(Error::DamagedTemplate { .. }) => {}
            Err(error) => return Err(error),
        }

        let lock = self.lock(name, progress)?;
        let base = match base() {
            Err(Error::UnknownTemplate(_)) if name == Template::DEFAULT => {
                let (tree, settings) = default_content(progress)?;
                return self.stage_with(name, lock)?.build(&tree, settings, progress);
            }
            base => base?,
        };
        snapshots::open(&base, &folder)?.map(Ok).unwrap_or_else(|| {
            progress(Progress::Snapshot);
            snapshots::make(self, &base, &folder)
        })
    }

    /// Makes a template of `tree`. One of the same name is replaced, at once and only on success.
    ///
    /// What the tree has from a stored [template](Template::tree) is not stored again. The clients
    /// for [tools](crate::tools) are added.
    pub fn create(
        &self,
        name: &str,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        self.check_new(name, &settings)?;
        self.stage(name, progress)?.build(tree, settings, progress)
    }

    /// Refuses a template that could not be made, whatever its files.
    pub(crate) fn check_new(&self, name: &str, settings: &Settings) -> Result<()> {
        self.folder(name)?;
        Limits::of(settings, Options::default()).check(0)?;
        Ok(Hypervisor::get().map(drop)?)
    }

    /// A template that is in no folder and has no snapshot, on the way to the one called `name`.
    /// Its layers stay in the store for as long as it, or a tree read from it, lives.
    pub(crate) fn draft(
        &self,
        name: &str,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Arc<Base>> {
        let staging = self.stage(name, progress)?;
        let image = self.layers()?.write(&with_clients(tree), &staging.folder, progress)?;
        let base = Base::open(self, name, &staging.folder, Manifest::new(image, settings))?;
        let marker = leftovers::marker(&self.private_folder("staging")?)?;
        let base = Base { _marker: Some(marker.into()), ..base };
        let pinned = base.image.files.iter().try_for_each(File::lock_shared);
        pinned.map(|()| Arc::new(base)).map_err(Error::system("lock a layer"))
    }

    /// The names of the templates, in order.
    pub fn list(&self) -> Result<Vec<String>> {
        let names = names_in(&self.root.join("templates"))?.into_iter();
        let names = names.filter_map(|name| name.into_string().ok());
        let mut names: Vec<_> = names.filter(|name| self.folder(name).is_ok()).collect();
        names.sort();
        Ok(names)
    }

    /// Describes a template. It needs no KVM.
    pub fn info(&self, name: &str) -> Result<Info> {
        Manifest::read(name, &self.folder(name)?).map(Manifest::into_info)
    }

    /// Removes a template, damaged or not. Sandboxes and templates that came from it go on.
    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.folder(name)?;
        if !folder.exists() {
            return Err(Error::UnknownTemplate(name.into()));
        }
        // No folder is made, which on a full disk would keep this from making room.
        let staging = self.claim(name, self.lock(name, &mut |_| {})?)?;
        fs::rename(&folder, &staging.folder).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::UnknownTemplate(name.into()),
            _ => Error::file("remove", &folder)(cause),
        })?;
        fs::remove_dir_all(&staging.folder).map_err(Error::file("remove", &staging.folder))?;
        staging.retire();
        Ok(())
    }

    /// Fails unless a template can have this name.
    pub fn check_name(name: &str) -> Result<()> {
        let is_valid = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_valid.then_some(()).ok_or_else(|| Error::InvalidName(name.into()))
    }

    pub(super) fn folder(&self, name: &str) -> Result<PathBuf> {
        Self::check_name(name).map(|()| self.root.join("templates").join(name))
    }

    pub(super) fn base(&self, name: &str, folder: &Path) -> Result<Arc<Base>> {
        // Taken first, so that a replacement meanwhile does not pass for what was read.
        let stamp = Stamp::of(folder);
        let base = Base::open(self, name, folder, Manifest::read(name, folder)?)?;
        Ok(Arc::new(Base { stamp, ..base }))
    }

    /// The folder on whose file system sandboxes have their disks. It stays empty. It is made now if
    /// it can be, since a jail could not make it.
    pub fn disks(&self) -> Arc<Path> {
        let _ = private::new_folder(&self.disks);
        std::path::absolute(&self.disks).as_deref().unwrap_or(&self.disks).into()
    }

    pub(super) fn layers(&self) -> Result<Layers> {
        self.private_folder("layers").map(Layers)
    }

    /// Makes the folders that a writer uses, and returns them.
    pub(crate) fn prepare_to_write(&self) -> Result<Vec<PathBuf>> {
        let names = ["layers", "locks", "staging", "templates"];
        names.into_iter().map(|name| self.private_folder(name)).collect()
    }

    pub(super) fn private_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        private::folder(&path).map(|()| path)
    }

    pub(super) fn lock(&self, name: &str, progress: &mut dyn FnMut(Progress)) -> Result<File> {
        self.folder(name)?;
        let path = self.private_folder("locks")?.join(name);
        loop {
            let file = private::options()
                .create(true)
                .open(&path)
                .map_err(Error::file("create", &path))?;
            if file.try_lock().is_err() {
                progress(Progress::Waiting);
                while let Err(cause) = file.lock() {
                    if cause.kind() != ErrorKind::Interrupted {
                        return Err(Error::file("lock", &path)(cause));
                    }
                }
            }
            if !super::leftovers::is_removed(&file) {
                return Ok(file);
            }
        }
    }

    pub(super) fn stage<'a>(
        &'a self,
        name: &'a str,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Staging<'a>> {
        self.stage_with(name, self.lock(name, progress)?)
    }

    fn stage_with<'a>(&'a self, name: &'a str, lock: File) -> Result<Staging<'a>> {
        let staging = self.claim(name, lock)?;
        private::new_folder(&staging.folder).map(|()| staging)
    }

    /// A place whose folder does not exist yet.
    fn claim<'a>(&'a self, name: &'a str, lock: File) -> Result<Staging<'a>> {
        self.clear_staging(Some(name))?;
        let folder = self.private_folder("staging")?.join(name);
        Ok(Staging { store: self, name, folder, is_left: false, _lock: lock })
    }
}

impl Staging<'_> {
    fn build(
        self,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let image = self.store.layers()?.write(&with_clients(tree), &self.folder, progress)?;
        self.publish(&Manifest::new(image, settings), progress)
    }

    /// Adds the manifest and any snapshots that can be made, and puts the template in its place.
    pub fn publish(
        self,
        manifest: &Manifest,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let Self { store, name, folder: staging, .. } = &self;
        manifest.write(staging)?;
        let base = store.base(name, staging)?;
        if snapshots::open(&base, staging)?.is_none() {
            progress(Progress::Snapshot);
            snapshots::make(store, &base, staging)?;
        }
        let templates = store.private_folder("templates")?;
        let folder = templates.join(name);
        (sync::folder(staging, manifest).and_then(|()| exchange(staging, &folder)))
            .and_then(|()| File::open(&templates)?.sync_all())
            .map_err(Error::file("create", &folder))?;
        // Opened again, because a snapshot keeps its cache beside the path that it was given.
        self.open(Arc::new(Base { folder, ..Base::clone(&base) }))
    }

    /// The same for a live template, which the caller must then [sync](Store::sync).
    pub fn publish_unsynced(mut self, manifest: &Manifest) -> Result<Template> {
        manifest.write(&self.folder)?;
        let folder = self.store.private_folder("templates")?.join(self.name);
        exchange(&self.folder, &folder).map_err(Error::file("create", &folder))?;
        self.is_left = true;
        self.open(self.store.base(self.name, &folder)?)
    }

    /// Gives up a name that may never come again, as a server's do not.
    pub fn retire(self) {
        let (lock, path) = (self._lock.try_clone(), self.store.root.join("locks").join(self.name));
        // The lock goes last, as that lets the next writer in.
        drop(self);
        let _ = lock.and_then(|_held| fs::remove_file(path));
    }

    fn open(&self, base: Arc<Base>) -> Result<Template> {
        let template = snapshots::open(&base, &base.folder)?;
        template.ok_or_else(|| Error::UnknownTemplate(self.name.into()))
    }
}

impl Drop for Staging<'_> {
    /// The folder now holds a failed build or a replaced one. What stays, the next writer removes.
    fn drop(&mut self) {
        if self.is_left {
            return;
        }
        let _ = fs::remove_dir_all(&self.folder);
        let _ = self.store.layers().and_then(|layers| layers.sweep());
    }
}

/// The host's system programs, with its Python as the runtime.
pub(crate) fn default_content(progress: &mut dyn FnMut(Progress)) -> Result<(Tree, Settings)> {
    progress(Progress::Collecting);
    let (tree, summary) = thawbox_image::host::default_tree()?;
    let runtime = if summary.python.is_some() { Runtime::Python } else { Runtime::None };
    let settings = Settings { runtime, description: summary.to_string(), ..Settings::default() };
    progress(Progress::Collected(&settings.description));
    Ok((tree, settings))
}

/// Moves `staging` to `folder`, in one step where the file system can.
pub(super) fn exchange(staging: &Path, folder: &Path) -> std::io::Result<()> {
    match rustix::fs::renameat_with(CWD, staging, CWD, folder, RenameFlags::EXCHANGE) {
        // An overlay, as in a container, moves no folder of its lower layers.
        Err(Errno::NOENT | Errno::INVAL | Errno::NOSYS | Errno::XDEV) => {
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
            fs::rename(staging, folder)
        }
        exchanged => Ok(exchanged?),
    }
}
