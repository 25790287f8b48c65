//! Building a template in steps.

mod additions;
mod commands;
mod packages;
mod runtime;
mod trial;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use thawbox_image::Tree;
use thawbox_image::host::{SandboxedPip, Wheels};

use self::additions::Added;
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
    /// Packages for the template's `python`. If that is not the host's, or one has no wheel, pip
    /// runs in a sandbox after the copies.
    pub wheels: Wheels,
    /// Gives that sandbox its network if there are no [`tools`](Self::tools).
    /// `thawbox_tools::reach_index` is such a function.
    pub reach_index: Option<fn(&SandboxedPip) -> Tools>,
    /// The template's memory, in bytes.
    pub memory: Option<u64>,
    /// The template's limit on files, in bytes, which the commands have too.
    pub disk: Option<u64>,
    /// The template's number of CPUs, which the commands have too.
    pub cpus: Option<u32>,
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
            reach_index: None,
            memory: None,
            disk: None,
            cpus: None,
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
        let (disk, cpus) = (self.disk, self.cpus.unwrap_or(1));
        store.check_new(name, &Settings { memory, disk, cpus, ..Settings::default() })?;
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
        let Added { mut tree, programs, lacks_packages } =
            additions::add(self, tree, &mut settings, progress)?;

        if let Some(memory) = self.memory {
            (settings.memory, settings.authors_memory) = (memory, None);
        }
        settings.disk = self.disk.or(settings.disk);
        settings.cpus = self.cpus.unwrap_or(settings.cpus);
        settings.env.extend(self.env.clone());
        if let Some(workdir) = &self.workdir {
            settings.workdir = Path::new(&settings.workdir).join(workdir).display().to_string();
        }
        copies.add_to(&mut tree, Path::new(&settings.workdir))?;

        let draft = |tree: &Tree, progress: &mut dyn FnMut(Progress)| -> Result<_> {
            Ok(store.draft(name, tree, settings.clone(), progress)?.in_workers(store.new_workers()))
        };
        if lacks_packages {
            progress(Progress::Running("pip install"));
            tree = packages::install(self, &draft(&tree, progress)?, store.path(), output)?;
        }
        if !self.commands.is_empty() {
            tree = commands::run(self, &draft(&tree, progress)?, store.path(), output, progress)?;
        }
        if !programs.is_empty() {
            let draft = draft(&tree, progress)?;
            trial::check(&programs, &draft, progress)?;
            // The template then shares the draft's layers, and nothing is written twice.
            tree = draft.tree()?;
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
}
