//! Building a template in steps.

mod commands;
mod runtime;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use thawbox_image::Tree;
use thawbox_image::host::{self, Collector, Python, Wheels};

use crate::copy::{CopyIn, Exclude};
use crate::{Command, Error, Progress, Result, Runtime, Sandbox, Settings, Store, Template, Tools};

/// What goes into a template. The steps are taken in the order of the fields.
///
/// ```no_run
/// let mut recipe = thawbox::Recipe::default();
/// recipe.programs.push("git".into());
/// recipe.wheels.requirements.push("pandas".into());
/// recipe.commands.push("git config --global user.name Agent".into());
/// let template = recipe.build(&thawbox::Store::from_env()?, "data", None, &mut |_| {})?;
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recipe {
    /// The template to start from, with its settings. Without one, the host's default set. Of a
    /// snapshot of a sandbox, the files are kept and the processes are not.
    pub base: Option<String>,
    /// Installed Debian packages.
    pub packages: Vec<String>,
    /// Host programs, files and folders, which keep their paths.
    pub programs: Vec<PathBuf>,
    /// A host interpreter or virtual environment, which becomes the template's `python`.
    pub python: Option<PathBuf>,
    /// Wheels for the template's `python`.
    pub wheels: Wheels,
    /// The template's memory, in bytes.
    pub memory: Option<u64>,
    /// The template's limit on files, in bytes, which the commands have too.
    pub disk: Option<u64>,
    /// Variables for the template's environment.
    pub env: BTreeMap<String, String>,
    /// The template's working directory.
    pub workdir: Option<String>,
    /// Host files and folders, each with its place in the image.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// What the copies leave out.
    pub exclude: Exclude,
    /// Shell commands, run in one sandbox. Their changes to files become part of the image.
    pub commands: Vec<String>,
    /// The limit on each command's wall time.
    pub timeout: Option<Duration>,
    /// What the commands may use. Nothing of it stays in the template.
    pub tools: Option<Tools>,
    /// What runs code. By default it is the base's, or else Python if the recipe adds one. For
    /// [`Runtime::Node`], the host's `node` is added if the image has none.
    pub runtime: Option<Runtime>,
    /// Modules for the runtime to load before its snapshot, after those of the base.
    pub preload: Vec<String>,
    /// In place of the base's [`Settings::typical_command`].
    pub typical_command: Option<String>,
    /// In place of the base's [`Settings::typical_code`].
    pub typical_code: Option<String>,
    /// Stores the snapshots compressed.
    pub compress: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            base: None,
            packages: Vec::new(),
            programs: Vec::new(),
            python: None,
            wheels: Wheels::default(),
            memory: None,
            disk: None,
            env: BTreeMap::new(),
            workdir: None,
            copies: Vec::new(),
            exclude: Exclude::default(),
            commands: Vec::new(),
            timeout: Some(Command::DEFAULT_TIMEOUT),
            tools: None,
            runtime: None,
            preload: Vec::new(),
            typical_command: None,
            typical_code: None,
            compress: false,
        }
    }
}

impl Recipe {
    /// Builds the template `name`. One of that name is replaced only if every step succeeds.
    ///
    /// What the commands print goes to `output`, or else is quoted briefly if one fails.
    pub fn build(
        &self,
        store: &Store,
        name: &str,
        output: Option<BorrowedFd>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        self.check(store, name)?;
        let (tree, settings) = self.start(store, name, progress)?;
        let had_python = runtime::is_present(Runtime::Python, &tree, &settings);
        let (tree, settings) =
            self.add((tree, settings), had_python, store, name, output, progress)?;
        store.create(name, &tree, settings, progress)
    }

    /// The same, but starting from these files and settings in place of [`base`](Self::base). If no
    /// runtime was asked for and their Python does not start, the template goes without one.
    pub fn build_on(
        &self,
        (mut tree, settings): (Tree, Settings),
        store: &Store,
        name: &str,
        output: Option<BorrowedFd>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Template> {
        self.check(store, name)?;
        if self.adds_from_host() || !self.copies.is_empty() {
            // As a layer of their own, the files are shared by all that start from them.
            tree = store.draft(name, &tree, settings.clone(), progress)?.tree()?;
        }
        let (tree, settings) = self.add((tree, settings), false, store, name, output, progress)?;
        let is_optional =
            self.runtime.is_none() && self.preload.is_empty() && self.typical_code.is_none();
        match store.create(name, &tree, settings.clone(), progress) {
            Err(error @ Error::Runtime { .. }) if is_optional => {
                progress(Progress::Note(&format!("{error}; `eval` will not work")));
                store.create(name, &tree, Settings { runtime: Runtime::None, ..settings }, progress)
            }
            created => created,
        }
    }

    /// Refuses what no image could make right. Building does so too, before its slow steps.
    pub fn check(&self, store: &Store, name: &str) -> Result<()> {
        let memory = self.memory.unwrap_or(Settings::USUAL_MEMORY);
        store.check_new(name, &Settings { memory, disk: self.disk, ..Settings::default() })?;
        runtime::check(self)
    }

    fn adds_from_host(&self) -> bool {
        !(self.packages.is_empty() && self.programs.is_empty() && self.wheels.is_empty())
            || self.python.is_some()
    }

    /// Takes every step between the start and the snapshots.
    fn add(
        &self,
        (tree, mut settings): (Tree, Settings),
        had_python: bool,
        store: &Store,
        name: &str,
        output: Option<BorrowedFd>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Tree, Settings)> {
        let mut copies = CopyIn::new(&settings, u64::MAX);
        for (host, guest) in &self.copies {
            copies.add(host, guest, &self.exclude)?;
        }
        let mut tree = self.add_from_host(tree, &mut settings, progress)?;

        if let Some(memory) = self.memory {
            (settings.memory, settings.authors_memory) = (memory, None);
        }
        settings.disk = self.disk.or(settings.disk);
        settings.env.extend(self.env.clone());
        if let Some(workdir) = &self.workdir {
            settings.workdir = Path::new(&settings.workdir).join(workdir).display().to_string();
        }
        copies.add_to(&mut tree, Path::new(&settings.workdir))?;

        if !self.commands.is_empty() {
            let draft = store.draft(name, &tree, settings.clone(), progress)?;
            let draft = draft.in_workers(store.new_workers());
            tree = commands::run(self, &draft, store.path(), output, progress)?;
        }
        runtime::choose(self, &tree, &mut settings, had_python)?;
        settings.typical_command = self.typical_command.clone().or(settings.typical_command);
        settings.compress = self.compress;
        Ok((tree, settings))
    }

    fn start(
        &self,
        store: &Store,
        name: &str,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Tree, Settings)> {
        let Some(base) = &self.base else {
            // As a layer of its own, the default set is shared by all that start from it.
            let (tree, settings) = crate::template::default_content(progress)?;
            return Ok((store.draft(name, &tree, settings.clone(), progress)?.tree()?, settings));
        };
        let template = store.open(base, progress)?;
        if template.is_live() {
            let confined = store.new_workers().map(|workers| template.in_workers(&workers));
            let mut sandbox = Sandbox::start(confined.as_ref().unwrap_or(&template))?;
            return Ok((sandbox.tree(store.path())?, template.settings().clone()));
        }
        Ok((template.tree()?, template.settings().clone()))
    }

    fn add_from_host(
        &self,
        tree: Tree,
        settings: &mut Settings,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Tree> {
        let lacks_node = self.runtime == Some(Runtime::Node)
            && !runtime::is_present(Runtime::Node, &tree, settings)
            && !self.programs.iter().any(|program| program.ends_with("node"));
        if !self.adds_from_host() && !lacks_node {
            return Ok(tree);
        }
        let mut collector = Collector::new(tree);
        let mut added = Vec::new();
        let mut announce = |what: String| {
            progress(Progress::Adding(&what));
            added.push(what);
        };
        for package in &self.packages {
            announce(package.clone());
            collector.add_package(package)?;
        }
        for program in &self.programs {
            announce(program.display().to_string());
            collector.add(program)?;
        }
        if lacks_node {
            announce("node".into());
            collector.add("node")?;
        }
        let mut python = None;
        if let Some(path) = &self.python {
            announce(path.display().to_string());
            python = Some(collector.add_python(path)?);
        }
        if !self.wheels.is_empty() {
            let files = self.wheels.files.iter().map(|file| file.as_os_str());
            let names = self.wheels.requirements.iter().map(AsRef::as_ref).chain(files);
            announce(Vec::from_iter(names.map(without_credentials)).join(", "));
            let python = match &python {
                Some(python) => python.clone(),
                None => {
                    let trusted = settings.host_python.as_deref().map(Path::new);
                    let found = collector.find_python(search_path(settings).as_ref(), trusted)?;
                    found.ok_or_else(no_python)?
                }
            };
            collector.add_wheels(&python, &self.wheels)?;
        }
        if let Some(python) = python {
            activate(&python, settings);
        }
        settings.description = format!("{}; {}", settings.description, added.join(", "));
        Ok(collector.finish()?)
    }
}

fn search_path(settings: &Settings) -> &str {
    settings.env.get("PATH").map_or(host::SEARCH_PATH, String::as_str)
}

/// Does to the settings what an `activate` script does to a shell, and notes the user's choice.
fn activate(python: &Python, settings: &mut Settings) {
    let scripts = python.scripts().display().to_string();
    let others = search_path(settings).split(':').filter(|&folder| folder != scripts);
    let path = Vec::from_iter([scripts.as_str()].into_iter().chain(others)).join(":");
    settings.env.insert("PATH".into(), path);
    settings.host_python = Some(scripts);
    match python.virtual_environment() {
        Some(folder) => settings.env.insert("VIRTUAL_ENV".into(), folder.display().to_string()),
        None => settings.env.remove("VIRTUAL_ENV"),
    };
}

/// A requirement's last name: a URL may hold a password or a token before or after it.
fn without_credentials(requirement: &std::ffi::OsStr) -> String {
    let text = requirement.to_string_lossy();
    let address = text.split(['?', '#']).next().unwrap_or_default();
    address.rsplit(['/', '@']).next().unwrap_or_default().to_owned()
}

fn no_python() -> Error {
    let what = "the template has no python3 to install wheels for; add one (--python)";
    Error::InvalidInput(what.into())
}
