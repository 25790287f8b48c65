//! Where an image comes from, and the template that is made of it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use thawbox::image::Tree;
use thawbox::{Progress, Recipe, Settings, Store, Template, printable};

use crate::cache::Cache;
use crate::credentials::Credentials;
use crate::digest::sha256;
use crate::layout::Files;
use crate::limits::Quota;
use crate::reader::Reader;
use crate::reference::Reference;
use crate::registry::Repository;
use crate::{Config, Error, Limits, Result, folder, settings};

/// Skopeo and Podman write these before a path. The content tells the form anyway.
const TRANSPORTS: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];

/// A container image or a root file system, and how to read it.
#[derive(Clone, Debug)]
pub struct Source {
    place: Place,
    limits: Limits,
    plain_http: bool,
    refreshes: bool,
    credentials: Option<Credentials>,
}

/// What a [`Source`] holds.
pub struct Contents {
    /// Its files, exactly.
    pub tree: Tree,
    /// A bare root file system has none.
    pub config: Option<Config>,
    /// The [version](Source::version) that was read.
    pub version: String,
}

#[derive(Clone, Debug)]
enum Place {
    Registry(Reference),
    Local { path: PathBuf, tag: Option<String> },
    Stdin,
}

impl Source {
    /// Takes `docker://REFERENCE`, `-` for an archive on standard input, or `PATH[:TAG]`. A path is
    /// a folder or a tar (plain, gzip or zstd) that holds an OCI layout, what `docker save` wrote,
    /// or a root file system.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let text = text.as_ref();
        let place = match text.to_string_lossy().strip_prefix("docker://") {
            Some(name) => Place::Registry(name.parse::<Reference>().map_err(|cause| {
                Error::Reference { text: name.into(), reason: cause.to_string() }
            })?),
            None if text == "-" => Place::Stdin,
            None => local(text).ok_or_else(|| Error::NoSource(printable(text.as_bytes())))?,
        };
        let limits = Limits::default();
        Ok(Self { place, limits, plain_http: false, refreshes: false, credentials: None })
    }

    /// The registry that it is in, as `HOST[:PORT]`. Docker Hub is `docker.io`.
    pub fn registry(&self) -> Option<&str> {
        match &self.place {
            Place::Registry(reference) => Some(&reference.registry),
            _ => None,
        }
    }

    /// The image of the same name in another registry.
    #[must_use]
    pub fn in_registry(mut self, registry: &str) -> Self {
        if let Place::Registry(reference) = &mut self.place {
            reference.registry = registry.into();
        }
        self
    }

    /// Shows the registry this user and password, or nothing. Docker's credentials are then not read.
    #[must_use]
    pub fn login(self, login: Option<(String, String)>) -> Self {
        let password = |(user, password)| Credentials::Password { user, password };
        Self { credentials: Some(login.map_or(Credentials::None, password)), ..self }
    }

    /// Changes whenever the image does. A registry is asked.
    pub fn version(&self) -> Result<String> {
        match &self.place {
            Place::Registry(reference) => Ok(self.connect(reference)?.version()),
            _ => self.local_version(),
        }
    }

    fn connect(&self, reference: &Reference) -> Result<Repository> {
        Repository::connect(reference, self.plain_http, self.credentials.clone())
    }

    /// Bounds what the image may hold.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Reaches the registry without TLS. Otherwise that is done only on loopback.
    #[must_use]
    pub fn plain_http(self, plain_http: bool) -> Self {
        Self { plain_http, ..self }
    }

    /// Has [`open`](Self::open) ask the registry whether the tag has moved.
    #[must_use]
    pub fn refresh(self, refreshes: bool) -> Self {
        Self { refreshes, ..self }
    }

    /// The name under which [`open`](Self::open) keeps its template.
    pub fn template_name(&self) -> String {
        let whole = self.name();
        let last = whole.rsplit('/').next().unwrap_or_default().chars().take(40);
        let last = last.map(|it| if it.is_ascii_alphanumeric() || it == '.' { it } else { '-' });
        let identity = sha256(format!("{:?}", self.place));
        format!("image-{}-{identity:.12}", String::from_iter(last))
    }

    /// The template of this source, which is made on first use and again if the source changes.
    /// A registry is not asked once there is one, except to [`refresh`](Self::refresh).
    pub fn open(&self, store: &Store, progress: &mut dyn FnMut(Progress)) -> Result<Template> {
        let name = self.template_name();
        let version = match &self.place {
            Place::Registry(_) if !self.refreshes => None,
            _ => Some(self.version()?),
        };
        let is_current = || {
            let stored = store.info(&name).ok().and_then(|info| info.settings.source_version);
            stored.is_some() && (version.is_none() || version == stored)
        };
        if !is_current() {
            let cache = Cache::open(store)?;
            let _lock = cache.lock(&name, progress)?;
            if !is_current() {
                progress(Progress::Collected(&self.name()));
                return self.build(&Recipe::default(), store, &name, None, progress);
            }
        }
        Ok(store.open(&name, progress)?)
    }

    /// Builds the template `name` as [`Recipe::build`] does, but starting from this source.
    pub fn build(
        &self,
        recipe: &Recipe,
        store: &Store,
        name: &str,
        output: Option<BorrowedFd>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        recipe.check(store, name)?;
        let (mut tree, settings) = self.read(store, progress)?;
        settings::add_runtime_files(&mut tree, &settings);
        Ok(recipe.build_on((tree, settings), store, name, output, progress)?)
    }

    /// The image's files, exactly, and its settings. The store lends its cache and its disk.
    pub fn read(
        &self,
        store: &Store,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Tree, Settings)> {
        let Contents { tree, config, version } = self.contents(store, progress)?;
        let mut settings = settings::settings_of(&tree, config.as_ref())?;
        (settings.description, settings.source_version) = (self.name(), Some(version));
        Ok((tree, settings))
    }

    /// The same, with its configuration as it is.
    pub fn contents(&self, store: &Store, progress: &mut dyn FnMut(Progress)) -> Result<Contents> {
        let cache = Cache::open(store)?;
        let (version, pulled) = match &self.place {
            Place::Registry(reference) => {
                let repository = self.connect(reference)?;
                (repository.version(), Some(repository.pull(&cache, self.limits, progress)?))
            }
            _ => (self.local_version()?, None),
        };
        let reader = Reader::new(self.limits, cache.folder(), progress)?;
        let in_archive = |file: io::Result<File>, tag: Option<&str>| {
            let tree = reader
                .archive(file.map_err(Error::file("open", self.name().as_ref()))?, &self.name())?;
            Files::Archive(&tree).image(tag).map(|image| (tree, image))
        };
        let (bare, image) = match &self.place {
            Place::Registry(_) => (Tree::new(), pulled),
            Place::Stdin => {
                in_archive(io::stdin().as_fd().try_clone_to_owned().map(File::from), None)?
            }
            Place::Local { path, tag } if !path.is_dir() => {
                in_archive(File::open(path), tag.as_deref())?
            }
            Place::Local { path, tag } => match Files::Folder(path).image(tag.as_deref())? {
                None => (folder::read(path, &Quota::new(self.limits))?, None),
                image => (Tree::new(), image),
            },
        };
        let tree = image.as_ref().map_or(Ok(bare), |image| reader.layers(image))?;
        let config = image.map(|image| image.config.config.unwrap_or_default());
        Ok(Contents { tree, config, version })
    }

    /// Its reference or its path, in full.
    pub fn name(&self) -> String {
        match &self.place {
            Place::Registry(reference) => reference.to_string(),
            Place::Local { path, tag: None } => path.display().to_string(),
            Place::Local { path, tag: Some(tag) } => format!("{}:{tag}", path.display()),
            Place::Stdin => "standard input".into(),
        }
    }

    /// Changes whenever the files do. Their time of change is one that no program can set.
    fn local_version(&self) -> Result<String> {
        let stamp = |it: &fs::Metadata| {
            format!("{} {} {} {}\n", it.ino(), it.len(), it.ctime(), it.ctime_nsec())
        };
        let of_file = |path: &Path| fs::metadata(path).map_err(Error::file("read", path));
        let stamps = match &self.place {
            Place::Local { path, .. } if path.is_file() => stamp(&of_file(path)?),
            Place::Local { path, .. } if path.is_dir() => match Files::Folder(path).index_file() {
                Some(name) => stamp(&of_file(&path.join(name))?),
                None => {
                    let (mut stamps, quota) = (String::new(), Quota::new(self.limits));
                    folder::walk(path, |_, status| {
                        stamps += &stamp(status);
                        quota.add_file()
                    })?;
                    stamps
                }
            },
            // What a pipe holds is new every time.
            _ => format!("{:?}", std::time::SystemTime::now()),
        };
        Ok(sha256(stamps))
    }
}

/// The longest start of `text` that is a file's path, up to a colon. The rest is a tag.
fn local(text: &OsStr) -> Option<Place> {
    let text = text.as_bytes();
    let bare = TRANSPORTS.iter().filter_map(|prefix| text.strip_prefix(prefix.as_bytes()));
    [text].into_iter().chain(bare).find_map(|text| {
        let colons = (0..text.len()).rev().filter(|&at| text[at] == b':');
        [text.len()].into_iter().chain(colons).find_map(|end| {
            let path = Path::new(OsStr::from_bytes(&text[..end]));
            let tag = text.get(end + 1..).map(|tag| String::from_utf8_lossy(tag).into());
            // A pipe has no canonical path.
            path.exists()
                .then(|| Place::Local { path: path.canonicalize().unwrap_or(path.into()), tag })
        })
    })
}
