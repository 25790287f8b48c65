//! Prepares a run of pip in a sandbox, for what the host may not run: an image's own Python, or a
//! package's build.
//!
//! pip is to find there what it would find here: the host's index, and the files and folders that
//! the requirements name.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Python, Wheels};
use crate::host::search::find_system_program;
use crate::{Error, Result};

const USUAL_INDEX: &str = "https://pypi.org/simple";
const USUAL_FILES: &str = "https://files.pythonhosted.org";

/// The host's settings that say where packages come from, and so hold in the sandbox too.
const SETTINGS: [&str; 6] =
    ["extra-index-url", "find-links", "index-url", "no-index", "pre", "trusted-host"];

const ARCHIVES: [&str; 6] = [".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip"];
const PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];

/// How deep requirements files may name one another.
const MAX_DEPTH: usize = 16;

/// What a sandbox needs in order to install some [`Wheels`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SandboxedPip {
    /// What follows `pip install`.
    pub arguments: Vec<String>,
    /// The host's settings, as pip's variables.
    pub env: BTreeMap<String, String>,
    /// The host's files and folders to copy in, each with its place.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// Requirements files to write, each with its place. The paths in them are the sandbox's.
    pub lists: Vec<(PathBuf, String)>,
    /// The indexes and other addresses that the user has chosen, or that pip uses by default.
    pub urls: Vec<String>,
    /// Further addresses, such as those in requirements files, which anyone may have written.
    pub listed_urls: Vec<String>,
    /// Where the host's pip will be, for a Python that has none.
    pub spare: Option<PathBuf>,
    folder: PathBuf,
    places: usize,
}

impl SandboxedPip {
    /// Plans to install `wheels`. Every file that it takes to the sandbox goes below `folder`.
    pub fn new(wheels: &Wheels, folder: &Path) -> Result<Self> {
        let mut plan = Self { folder: folder.into(), ..Self::default() };
        let python = find_system_program("python3").map(|it| Python::probe(&it)).transpose()?;
        for (name, value) in host_settings(python.as_ref())? {
            let words = value.split_whitespace().map(|word| match &*name {
                "find-links" => plan.place_of_links(word, Path::new("")),
                _ => plan.note_url(word),
            });
            let value = words.collect::<Result<Vec<_>>>()?.join(" ");
            plan.env.insert(variable(&name), value);
        }
        if !plan.env.contains_key("PIP_INDEX_URL") {
            plan.urls.extend([USUAL_INDEX, USUAL_FILES].map(String::from));
        }

        if let Some(wheel) = python.as_ref().and_then(Python::pip_wheel) {
            plan.spare = Some(plan.copy(&wheel)?.into());
        } else if let Some(package) = python.as_ref().and_then(Python::pip_package) {
            plan.spare = Path::new(&plan.copy(&package)?).parent().map(Path::to_owned);
        }
        let chosen = plan.urls.len();
        for file in &wheels.files {
            let place = plan.place_of_list(file, 0)?;
            plan.arguments.extend(["--requirement".into(), place]);
        }
        plan.listed_urls = plan.urls.split_off(chosen);
        // Mirrors of the usual index often link to its files.
        plan.listed_urls.push(USUAL_FILES.into());
        plan.arguments.push("--".into());
        for requirement in &wheels.requirements {
            let requirement = plan.requirement(&requirement.to_string_lossy())?;
            plan.arguments.push(requirement);
        }
        Ok(plan)
    }

    /// A requirement as the sandbox must spell it. Only what pip could install is copied, since a
    /// stranger's requirements file can name any path.
    fn requirement(&mut self, text: &str) -> Result<String> {
        let (named, marker) = text.split_at(text.find(';').unwrap_or(text.len()));
        let (name, target) = match named.split_once('@') {
            Some((name, target)) if !name.contains('/') => (Some(name), target.trim()),
            _ => (None, named.trim()),
        };
        let (path, extras) = target.split_at(target.rfind('[').unwrap_or(target.len()));
        let path = path.strip_prefix("file://").unwrap_or(path);
        let is_project = (path.contains('/') || path.starts_with('.'))
            && PROJECT_FILES.iter().any(|file| Path::new(path).join(file).is_file());
        let is_archive =
            ARCHIVES.iter().any(|end| path.ends_with(end)) && Path::new(path).is_file();
        if !is_project && !is_archive {
            self.note_url(target)?;
            return Ok(text.into());
        }
        let name = name.map(|name| format!("{name}@ file://")).unwrap_or_default();
        Ok(format!("{name}{}{extras} {marker}", self.copy(path.as_ref())?).trim_end().into())
    }

    fn place_of_list(&mut self, file: &Path, depth: usize) -> Result<String> {
        if depth > MAX_DEPTH {
            return Err(Error::Pip(format!(
                "{} names itself as a requirements file",
                file.display()
            )));
        }
        let bytes = fs::read(file).map_err(Error::host(file))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace("\\\n", "");
        let folder = file.parent().unwrap_or(file);
        let lines = text.lines().map(|line| Ok(self.line(line, folder, depth)? + "\n"));
        let (text, place) = (lines.collect::<Result<String>>()?, self.new_place().join("list.txt"));
        self.lists.push((place.clone(), text));
        Ok(place.display().to_string())
    }

    /// A line of a requirements file in `folder`, as the sandbox must spell it.
    fn line(&mut self, line: &str, folder: &Path, depth: usize) -> Result<String> {
        let is_comment = |&(at, _): &(usize, _)| at == 0 || line[..at].ends_with([' ', '\t']);
        let end = line.match_indices('#').find(is_comment).map_or(line.len(), |(at, _)| at);
        let line = line[..end].trim();
        if !line.starts_with('-') {
            let (requirement, options) = line.split_at(line.find(" --").unwrap_or(line.len()));
            return Ok(self.requirement(requirement)? + options);
        }
        let (option, value) = match line.starts_with("--") {
            true => line.split_once([' ', '\t', '=']).unwrap_or((line, "")),
            false => line.split_at_checked(2).unwrap_or((line, "")),
        };
        let value = value.trim();
        let value = match option {
            // The copy does not stay, so it cannot be edited in place.
            "-e" | "--editable" => return self.requirement(value),
            "-f" | "--find-links" => self.place_of_links(value, folder)?,
            "-r" | "--requirement" | "-c" | "--constraint" if !value.contains("://") => {
                self.place_of_list(&folder.join(value), depth + 1)?
            }
            _ => self.note_url(value)?,
        };
        Ok(format!("{option} {value}"))
    }

    /// The place of the packages in a folder that `--find-links` names, or else its address.
    fn place_of_links(&mut self, text: &str, near: &Path) -> Result<String> {
        let path = Path::new(text.strip_prefix("file://").unwrap_or(text));
        let Some(folder) = [near.join(path), path.into()].into_iter().find(|it| it.is_dir()) else {
            return self.note_url(text);
        };
        let place = self.new_place();
        for name in crate::host::search::list(&folder)? {
            if ARCHIVES.iter().any(|end| name.to_string_lossy().ends_with(end)) {
                self.copies.push((folder.join(&name), place.join(name)));
            }
        }
        Ok(place.display().to_string())
    }

    fn note_url(&mut self, text: &str) -> Result<String> {
        if let Some((_, rest)) = text.split_once("://") {
            if let Some((_, host)) = rest.split('/').next().and_then(|it| it.rsplit_once('@')) {
                return Err(Error::Pip(format!(
                    "the address of {host} holds a password, which packages' code could read in \
                     the sandbox; make wheels with `pip wheel`, and name those"
                )));
            }
            self.urls.push(text.trim_start_matches("git+").into());
        }
        Ok(text.into())
    }

    /// A wheel's name must stay as it is, so each copy gets a folder.
    fn copy(&mut self, path: &Path) -> Result<String> {
        let whole = std::path::absolute(path).map_err(Error::host(path))?;
        let place = self.new_place().join(whole.file_name().unwrap_or("project".as_ref()));
        self.copies.push((whole, place.clone()));
        Ok(place.display().to_string())
    }

    fn new_place(&mut self) -> PathBuf {
        self.places += 1;
        self.folder.join(self.places.to_string())
    }
}

/// Those of [`SETTINGS`] that the host has, in pip's files or its variables.
fn host_settings(python: Option<&Python>) -> Result<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    let scratch = tempfile::tempdir().map_err(Error::io("make a scratch folder for pip"))?;
    if let Some(Ok(mut pip)) = python.map(|it| it.pip(scratch.path(), scratch.path())) {
        let output = pip.args(["config", "list"]).output().map_err(Error::io("run pip"))?;
        // The lines are `SECTION.NAME='VALUE'`, and `install` comes after `global`, which it overrides.
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            let setting = line.strip_prefix("global.").or_else(|| line.strip_prefix("install."));
            if let Some((name, value)) = setting.and_then(|setting| setting.split_once('=')) {
                settings.insert(name.to_owned(), value.trim_matches('\'').replace("\\n", " "));
            }
        }
    }
    for name in SETTINGS {
        settings.extend(std::env::var(variable(name)).map(|value| (name.to_owned(), value)));
    }
    settings.retain(|name, _| SETTINGS.contains(&&**name));
    Ok(settings)
}

fn variable(setting: &str) -> String {
    format!("PIP_{}", setting.to_uppercase().replace('-', "_"))
}
