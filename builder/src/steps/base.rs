//! What a build starts from, and the settings that it ends with.

use thawbox::image::Tree;
use thawbox::{Result, Sandbox, Settings, Step, Template};
use thawbox_containers::{Account, Config, Contents, Source, add_runtime_files, settings_of};

use super::{Builder, Event, damaged_note, key};

/// Files, with what is known of how to run commands in them.
#[derive(Clone)]
pub struct Base {
    /// The files.
    pub files: Step,
    /// The user, variables, working directory and command.
    pub config: Config,
    /// Those of the template that it comes from, which also have its limits and runtime.
    pub settings: Option<Settings>,
}

impl Base {
    /// What a template of it is made of.
    pub fn content(&self) -> Result<(Tree, Settings)> {
        let mut tree = self.files.tree()?;
        let own = settings_of(&tree, Some(&self.config))?;
        let mut settings = self.settings.clone().unwrap_or_default();
        (settings.uid, settings.gid, settings.command) = (own.uid, own.gid, own.command);
        (settings.env, settings.source_version) = (own.env, None);
        settings.workdir = self.config.working_dir.clone().unwrap_or_else(|| "/".into());
        (settings.commands_keep_user, settings.commands_workdir) = (false, None);
        add_runtime_files(&mut tree, &settings);
        Ok((tree, settings))
    }
}

impl Builder<'_> {
    /// No files at all.
    pub fn scratch(&mut self) -> Result<Base> {
        let files = self.cached(&key("scratch"), |_| Ok(Tree::new()))?;
        Ok(Base { files, config: Config::default(), settings: None })
    }

    /// A container image. Its source is always asked whether it has changed.
    pub fn image(&mut self, source: &Source) -> Result<Base> {
        let key = |version: &str| key(("image", source.name(), version));
        // It is known by its digest, so to read it again could only give the same.
        let found = self.store.step(&key(&source.version()?));
        self.begin(found.is_some());
        let files = match found {
            Some(files) => files,
            None => {
                let source = source.clone().limits(self.options.limits);
                let Contents { mut tree, config, version } =
                    source.contents(self.store, &mut |it| (self.observer)(Event::Progress(it)))?;
                // A bare folder may be meant only for copying from, and gains nothing.
                if config.is_some() || tree.follow("/bin/sh").is_some() {
                    let mut settings = settings_of(&tree, None)?;
                    settings.workdir = "/".into();
                    add_runtime_files(&mut tree, &settings);
                }
                let note = serde_json::to_string(&config.unwrap_or_default());
                self.keep(Some(&key(&version)), &tree, note.map_err(damaged_note)?)?
            }
        };
        let mut config: Config = serde_json::from_str(files.note()).map_err(damaged_note)?;
        let workdir = config.working_dir.take().filter(|it| !it.is_empty());
        config.working_dir = workdir.map(|it| format!("/{}", it.trim_start_matches('/')));
        Ok(Base { files, config, settings: None })
    }

    /// A template. Of a live one, the files are kept and the processes are not.
    pub fn template(&mut self, template: &Template) -> Result<Base> {
        let files = self.cached(&key(("template", template.id())), |builder| {
            if !template.is_live() {
                return template.tree();
            }
            let confined =
                builder.options.sandbox.workers.as_ref().map(|it| template.in_workers(it));
            Sandbox::start(confined.as_ref().unwrap_or(template))?.tree(builder.store.path())
        })?;
        let settings = template.settings().clone();
        let is_root = (settings.uid, settings.gid) == (0, 0);
        let mut config = Config {
            user: (!is_root).then(|| format!("{}:{}", settings.uid, settings.gid)),
            working_dir: Some(settings.workdir.clone()),
            cmd: Some(settings.command.clone()),
            ..Config::default()
        };
        // As in an image, HOME follows the user, unless it has been set to something else.
        let mut env = settings.env.clone();
        let own_home = || Account::find(&files.tree().ok()?, config.user.as_deref()?).ok();
        if env
            .get("HOME")
            .is_some_and(|it| it == "/root" || own_home().is_some_and(|own| own.home == *it))
        {
            env.remove("HOME");
        }
        config.set_variables(&env);
        Ok(Base { files, config, settings: Some(settings) })
    }

    /// The template of this name in the builder's own store.
    pub(crate) fn stored_template(&mut self, name: &str) -> Result<Base> {
        let template = self.store.open(name, &mut |it| (self.observer)(Event::Progress(it)))?;
        self.template(&template)
    }
}
