//! What a recipe takes from the host.

use thawbox_image::Tree;
use thawbox_image::host::{Collector, Program, Python};

use super::{Recipe, runtime};
use crate::{Error, Progress, Result, Runtime, Settings};

/// A tree with the host's files, and what is left to do for them in a sandbox.
pub struct Added {
    pub tree: Tree,
    /// To be tried.
    pub programs: Vec<Program>,
    /// The Python packages are still to be installed: the host may not run their interpreter, or
    /// one of them has to be built.
    pub lacks_packages: bool,
}

pub fn add(
    recipe: &Recipe,
    tree: Tree,
    settings: &mut Settings,
    progress: &mut dyn FnMut(Progress),
) -> Result<Added> {
    let lacks_node = recipe.runtime == Some(Runtime::Node)
        && !runtime::is_present(Runtime::Node, &tree, settings)
        && !recipe.programs.iter().any(|program| program.ends_with("node"));
    if !recipe.adds_from_host() && !lacks_node {
        return Ok(Added { tree, programs: Vec::new(), lacks_packages: false });
    }
    let mut collector = Collector::new(tree);
    let (mut names, mut programs) = (Vec::new(), Vec::new());
    let mut announce = |what: String| {
        progress(Progress::Adding(&what));
        names.push(what);
    };
    for package in &recipe.packages {
        announce(package.clone());
        programs.extend(collector.add_package(package)?);
    }
    for program in &recipe.programs {
        announce(program.display().to_string());
        programs.extend(collector.add(program)?);
    }
    if lacks_node {
        announce("node".into());
        collector.add("node")?;
    }
    let mut python = None;
    if let Some(path) = &recipe.python {
        announce(path.display().to_string());
        activate(python.insert(collector.add_python(path)?), settings);
    }
    let (wheels, mut lacks_packages) = (&recipe.wheels, false);
    if !wheels.is_empty() {
        let files = wheels.files.iter().map(|file| file.as_os_str());
        let requirements = wheels.requirements.iter().map(AsRef::as_ref).chain(files);
        announce(Vec::from_iter(requirements.map(without_credentials)).join(", "));
        if python.is_none() {
            let trusted = settings.host_python.as_deref().map(AsRef::as_ref);
            python = collector.find_python(runtime::search_path(settings).as_ref(), trusted)?;
        }
        lacks_packages = match python.map(|python| collector.add_wheels(&python, wheels)) {
            None | Some(Err(thawbox_image::Error::NoWheel(_))) => true,
            Some(installed) => installed.map(|()| false)?,
        };
    }
    settings.description = format!("{}; {}", settings.description, names.join(", "));
    let tree = collector.finish()?;
    if lacks_packages && !runtime::is_present(Runtime::Python, &tree, settings) {
        let what = "the template has no python3 to install packages for; add one (--python)";
        return Err(Error::InvalidInput(what.into()));
    }
    Ok(Added { tree, programs, lacks_packages })
}

/// Does to the settings what an `activate` script does to a shell, and notes the user's choice.
fn activate(python: &Python, settings: &mut Settings) {
    let scripts = python.scripts().display().to_string();
    let others = runtime::search_path(settings).split(':').filter(|&folder| folder != scripts);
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
