//! What E2B's steps mean.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use thawbox::image::Tree;
use thawbox::{Command, Settings};
use thawbox_builder::{Base, Builder, Destination, Run, Selection, Variables};
use thawbox_containers::{Account, Unpacking, export_path, without_dots};

use super::plan::Action;
use super::{Builds, users};
use crate::failure::{Failure, Result};

/// All of a build's variables together. Linux passes little more to a program.
const MAX_ENV: usize = 1 << 20;

/// A build after some of its steps.
pub struct Stage {
    base: Base,
    /// What the steps have set. As in E2B, only the build's own commands get them.
    env: Variables,
    user: String,
    /// With none, a command starts in its user's home.
    workdir: Option<String>,
}

impl Stage {
    pub fn new(mut base: Base, builder: &mut Builder) -> Result<Self> {
        let path = base.config.variables().find(|(name, _)| name == "PATH").map(|(_, value)| value);
        base.files =
            builder.edit(&base.files, ("e2b", &path), |it| users::prepare(it, path.as_deref()))?;
        let own = base.settings.as_ref().filter(|it| it.commands_keep_user || it.uid != 0);
        let user = own.map_or(users::USUAL.into(), |it| format!("{}:{}", it.uid, it.gid));
        let workdir = base.settings.as_ref().and_then(|it| it.commands_workdir.clone());
        Ok(Self { base, env: Variables::new(), user, workdir })
    }

    pub fn take(&mut self, action: &Action, builder: &mut Builder, builds: &Builds) -> Result<()> {
        let files = &self.base.files;
        self.base.files = match *action {
            Action::Run { script, user } => {
                builder.run(files, &self.run(script, user, &files.tree()?))?
            }
            Action::Copy { upload, source, path, user, ref mode } => {
                let tree = unpack(builds, upload, builder)?;
                let owner = Some(user.unwrap_or(&self.user).into());
                let slash = if path.ends_with('/') { "/" } else { "" };
                let path = self.absolute(path)? + slash;
                let to = Destination { path, owner, mode: mode.clone(), ..Destination::default() };
                builder.copy(files, Selection::of(&tree, &matched(source, &tree))?, &to)?
            }
            Action::Workdir(path) => {
                let path = self.absolute(path)?;
                builder.make_folder(files, self.workdir.insert(path), &self.user)?
            }
            Action::User(name) => {
                self.user = name.into();
                builder.edit(files, ("user", name), |tree| users::add(tree, name))?
            }
            Action::Env(pairs) => {
                builder.begin(false);
                return pairs.iter().try_for_each(|[name, value]| self.set(name, value));
            }
        };
        Ok(())
    }

    /// What its template is made of.
    pub fn content(&self) -> Result<(Tree, Settings)> {
        let mut base = self.base.clone();
        (base.config.user, base.config.working_dir) =
            (Some(self.user.clone()), Some(self.absolute("")?));
        let (tree, mut settings) = base.content()?;
        (settings.commands_keep_user, settings.commands_workdir) = (true, self.workdir.clone());
        Ok((tree, settings))
    }

    /// What runs `script` as a step would, by way of the program in `wrapper`.
    pub fn command(&self, wrapper: &[String], script: &str) -> Result<Command> {
        let tree = self.base.files.tree()?;
        let mut run = self.run(script, None, &tree);
        run.words.splice(..0, wrapper.iter().cloned());
        Ok(run.command(&tree)?)
    }

    fn run(&self, script: &str, user: Option<&str>, tree: &Tree) -> Run {
        // A login shell's profile sets its own.
        let path = self.env.get("PATH").map(|it| export_path(it)).unwrap_or_default();
        Run {
            words: [users::shell(tree), "-l", "-c", &(path + script)].map(String::from).into(),
            env: self.base.config.variables().chain(self.env.clone()).collect(),
            user: user.unwrap_or(&self.user).into(),
            workdir: self.workdir.clone().unwrap_or_default(),
            name: script.into(),
            ..Run::default()
        }
    }

    fn absolute(&self, path: &str) -> Result<String> {
        let folder = match &self.workdir {
            Some(folder) => folder.clone(),
            None => self.home()?,
        };
        Ok(format!("/{}", without_dots(&Path::new(&folder).join(path)).display()))
    }

    fn home(&self) -> Result<String> {
        Ok(Account::find(&self.base.files.tree()?, &self.user).map_err(thawbox::Error::from)?.home)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let mut known = Settings::default().env;
        if value.contains("HOME") {
            known.insert("HOME".into(), self.home()?);
        }
        known.extend(self.base.config.variables().chain(self.env.clone()));
        self.env.insert(name.into(), substitute(value, &known));
        let size: usize = self.env.iter().map(|(name, value)| 64 + name.len() + value.len()).sum();
        match name.is_empty() || name.contains('=') || size > MAX_ENV {
            true => Err(Failure::invalid(format!(
                "the variable {name:?} has a bad name, or is too long"
            ))),
            false => Ok(()),
        }
    }
}

fn unpack(builds: &Builds, hash: &str, builder: &Builder) -> Result<Tree> {
    let file = builds.uploads.open(hash)?;
    let file =
        file.ok_or_else(|| Failure::invalid("its files have not been uploaded; build again"))?;
    let (limits, scratch, mut tree) = (builder.options.limits, builds.store.path(), Tree::new());
    let unpacking = Unpacking { into: "/".as_ref(), adjust: &|_| {}, limits, scratch };
    unpacking.run(BufReader::new(file), "the upload", &mut tree).map_err(thawbox::Error::from)?;
    Ok(tree)
}

/// An upload has only what the client's pattern has matched. So what is to be copied is the folder
/// before the pattern's first wildcard.
fn matched(pattern: &str, upload: &Tree) -> PathBuf {
    let path = without_dots(pattern.as_ref());
    let is_literal =
        |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{']);
    if upload.get(&path).is_some() { path } else { path.iter().take_while(is_literal).collect() }
}

/// Replaces `$NAME` and `${NAME}`, unless a backslash stands before it. It stops once that is too long.
fn substitute(mut text: &str, variables: &Variables) -> String {
    let mut done = String::new();
    while let Some((before, after)) = text.split_once('$').filter(|_| done.len() <= MAX_ENV) {
        let inner = after.strip_prefix('{').unwrap_or(after);
        let is_other = |it: char| !it.is_ascii_alphanumeric() && it != '_';
        let (name, rest) = inner.split_at(inner.find(is_other).unwrap_or(inner.len()));
        let rest = if inner.len() < after.len() { rest.strip_prefix('}') } else { Some(rest) };
        let (value, rest) = match rest.filter(|_| !name.is_empty() && !before.ends_with('\\')) {
            Some(rest) => (variables.get(name).map_or("", String::as_str), rest),
            None => ("$", after),
        };
        done.extend([before.strip_suffix('\\').unwrap_or(before), value]);
        text = rest;
    }
    done + text
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_plain_variables_are_replaced() {
        let variables = [("A".into(), "1".into())].into();
        let text = r#"$A:${A}x $U. \$A $ ${A $(id) "'\n"#;
        assert_eq!(super::substitute(text, &variables), r#"1:1x . $A $ ${A $(id) "'\n"#);
    }
}
