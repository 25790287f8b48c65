//! The folder of templates.
//!
//! `templates/NAME` is always a whole template: it is built as `staging/NAME` and then renamed.
//! Writers hold a lock on `locks/NAME`, which dies with them; readers normally take none.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abi::layout::MAX_IMAGE;
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;
use thawbox_image::Tree;

use super::manifest::Manifest;
use super::{Base, Info, Settings, Template, check_memory, snapshots};
use crate::kernel::{self, Kernel};
use crate::vm::Hypervisor;
use crate::{Error, Result, Runtime, trace};

/// What a slow operation on the store is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Another process is building the same template.
    Waiting,
    /// Finding the host's programs for the default template.
    Collecting,
    /// What was found, in a few words.
    Collected(&'a str),
    /// Adding something from the host, for a [`Recipe`](crate::Recipe).
    Adding(&'a str),
    /// Running one of a recipe's commands.
    Running(&'a str),
    /// Writing the image.
    Image {
        /// The bytes written.
        done: u64,
        /// The image's size.
        total: u64,
    },
    /// Booting the kernel and starting the runtime, for the snapshots.
    Snapshot,
}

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
}

impl Store {
    /// The store in `root`, which is made when something is first written.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), kernel: &kernel::LINUX }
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

    /// Opens a template. [`Template::DEFAULT`] is built if it is missing, and a snapshot is remade
    /// if the guest's kernel or the CPU has changed; only then is `progress` called.
    pub fn open(&self, name: &str, progress: &mut dyn FnMut(Progress)) -> Result<Template> {
        let folder = self.folder(name)?;
        let base = || Base::open(name, &folder, self.kernel).map(Arc::new);
        match trace::phase("open template", || snapshots::open(&base()?, &folder)) {
            Ok(Some(template)) => return Ok(template),
            Err(Error::UnknownTemplate(_)) if name == Template::DEFAULT => _ = Hypervisor::get()?,
            // What looks like damage may be a replacement under way.
            Ok(None) | Err(Error::DamagedTemplate { .. }) => {}
            Err(error) => return Err(error),
        }

        let _lock = self.lock(name, progress)?;
        let base = match base() {
            Err(Error::UnknownTemplate(_)) if name == Template::DEFAULT => {
                let (tree, settings) = default_content(progress)?;
                return self.build(name, &tree, settings, progress);
            }
            base => base?,
        };
        snapshots::open(&base, &folder)?.map(Ok).unwrap_or_else(|| {
            progress(Progress::Snapshot);
            snapshots::make(&base, &folder)
        })
    }

    /// Makes a template of `tree`. One of the same name is replaced, at once and only on success.
    pub fn create(
        &self,
        name: &str,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        self.check_new(name, settings.memory)?;
        let _lock = self.lock(name, progress)?;
        self.build(name, tree, settings, progress)
    }

    /// Refuses a template that could not be made, whatever its files.
    pub(crate) fn check_new(&self, name: &str, memory: u64) -> Result<()> {
        self.folder(name)?;
        check_memory(memory, 0)?;
        Hypervisor::get().map(drop)
    }

    /// A template whose files have no names, so it is gone once dropped. Its sandboxes must boot.
    pub(crate) fn draft(
        &self,
        name: &str,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let _lock = self.lock(name, progress)?;
        let staging = self.clear_staging(name)?;
        let settings = Settings { runtime: Runtime::None, ..settings };
        let draft = write_files(&staging, tree, settings, progress).and_then(|()| {
            snapshots::make(&Arc::new(Base::open(name, &staging, self.kernel)?), &staging)
        });
        // If this fails, the next writer tries again.
        let _ = fs::remove_dir_all(&staging);
        draft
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

    /// Removes a template, damaged or not. Sandboxes that use it go on.
    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.folder(name)?;
        if !folder.exists() {
            return Err(Error::UnknownTemplate(name.into()));
        }
        let _lock = self.lock(name, &mut |_| {})?;
        let staging = self.clear_staging(name)?;
        fs::rename(&folder, &staging).map_err(Error::file("remove", &folder))?;
        fs::remove_dir_all(&staging).map_err(Error::file("remove", &staging))
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        let is_valid = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_valid
            .then(|| self.root.join("templates").join(name))
            .ok_or_else(|| Error::InvalidName(name.into()))
    }

    fn private_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.map_err(Error::file("create", &path))?;
        Ok(path)
    }

    fn lock(&self, name: &str, progress: &mut dyn FnMut(Progress)) -> Result<File> {
        let path = self.private_folder("locks")?.join(name);
        let file = File::create(&path).map_err(Error::file("create", &path))?;
        if file.try_lock().is_err() {
            progress(Progress::Waiting);
            while let Err(cause) = file.lock() {
                if cause.kind() != ErrorKind::Interrupted {
                    return Err(Error::file("lock", &path)(cause));
                }
            }
        }
        Ok(file)
    }

    /// Removes what killed writers left, and returns the vacant place of `name`, which is locked.
    fn clear_staging(&self, name: &str) -> Result<PathBuf> {
        let staging = self.private_folder("staging")?;
        for other in names_in(&staging)? {
            let lock = File::open(self.root.join("locks").join(&other));
            if other == name || lock.as_ref().is_ok_and(|lock| lock.try_lock().is_ok()) {
                // If it is in the way, the next step says so.
                let _ = fs::remove_dir_all(staging.join(other));
            }
        }
        Ok(staging.join(name))
    }

    fn build(
        &self,
        name: &str,
        tree: &Tree,
        settings: Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        let (staging, templates) = (self.clear_staging(name)?, self.private_folder("templates")?);
        let built = (|| {
            write_files(&staging, tree, settings, progress)?;
            progress(Progress::Snapshot);
            snapshots::make(&Arc::new(Base::open(name, &staging, self.kernel)?), &staging)?;
            let folder = templates.join(name);
            publish(&staging, &folder).map_err(Error::file("create", &folder))?;
            File::open(&templates).and_then(|templates| templates.sync_all()).ok();
            // Opened again, because a snapshot keeps its cache beside the path it was given.
            snapshots::open(&Arc::new(Base::open(name, &folder, self.kernel)?), &folder)?
                .ok_or_else(|| Error::UnknownTemplate(name.into()))
        })();
        // It holds a failed build or the replaced one. If this fails, the next writer tries again.
        let _ = fs::remove_dir_all(&staging);
        built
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

fn write_files(
    folder: &Path,
    tree: &Tree,
    settings: Settings,
    progress: &mut dyn FnMut(Progress),
) -> Result<()> {
    fs::create_dir(folder).map_err(Error::file("create", folder))?;
    let mut manifest = Manifest::new(settings);
    let path = folder.join(manifest.image_name());
    let image = File::create_new(&path).map_err(Error::file("create", &path))?;
    tree.write_erofs(&image, &mut |done, total| progress(Progress::Image { done, total }))?;
    image.sync_all().map_err(Error::file("write", &path))?;
    // Written piece by piece, it is cached in small pages. Read again, it can be cached in huge ones.
    let _ = rustix::fs::fadvise(&image, 0, None, rustix::fs::Advice::DontNeed);
    manifest.image_size = image.metadata().map_err(Error::file("read", &path))?.len();
    if manifest.image_size > MAX_IMAGE {
        let most = MAX_IMAGE >> 30;
        return Err(Error::InvalidInput(format!(
            "an image must fit in {most}G; leave some files out"
        )));
    }
    manifest.write(folder)
}

/// Moves `staging` to `folder`, in one step where the file system can.
fn publish(staging: &Path, folder: &Path) -> std::io::Result<()> {
    match rustix::fs::renameat_with(CWD, staging, CWD, folder, RenameFlags::EXCHANGE) {
        Err(Errno::NOENT | Errno::INVAL | Errno::NOSYS) => {
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
            fs::rename(staging, folder)
        }
        exchanged => Ok(exchanged?),
    }
}

fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .map_err(Error::file("read", folder)),
    }
}
