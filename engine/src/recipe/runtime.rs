//! Which runtime a recipe's template gets, and what that preloads and tries.

use std::path::Path;

use thawbox_image::Tree;
use thawbox_image::host::SEARCH_PATH;

use super::Recipe;
use crate::{Error, Result, Runtime, Settings};

pub fn search_path(settings: &Settings) -> &str {
    settings.env.get("PATH").map_or(SEARCH_PATH, String::as_str)
}

/// Whether the runtime's program is in the template's `PATH`.
pub fn is_present(runtime: Runtime, tree: &Tree, settings: &Settings) -> bool {
    runtime.program().is_none_or(|program| {
        let mut paths = search_path(settings).split(':').map(|it| Path::new(it).join(program));
        paths.any(|path| tree.follow(path).is_some_and(|node| !node.is_folder()))
    })
}

/// Refuses what no image could make right, before the slow steps.
pub fn check(recipe: &Recipe) -> Result<()> {
    let is_invalid = |name: &&String| name.is_empty() || name.starts_with('-');
    if let Some(name) = recipe.preload.iter().find(is_invalid) {
        return Err(Error::InvalidInput(format!("{name:?} cannot name a module to preload")));
    }
    Ok(())
}

/// Changes the base's `settings` for the finished `tree`. A base that had Python and no runtime was
/// built that way on purpose.
pub fn choose(
    recipe: &Recipe,
    tree: &Tree,
    settings: &mut Settings,
    base_had_python: bool,
) -> Result<()> {
    let has_new_python = !base_had_python && is_present(Runtime::Python, tree, settings);
    let runtime = recipe.runtime.unwrap_or(match settings.runtime {
        Runtime::None if has_new_python => Runtime::Python,
        inherited => inherited,
    });
    if !is_present(runtime, tree, settings) {
        return Err(Error::InvalidInput(format!(
            "the {runtime} runtime needs {} in the template's PATH; \
             add it (--with, --python), or use --runtime none",
            runtime.program().unwrap_or_default()
        )));
    }
    if runtime == Runtime::None && !recipe.preload.is_empty() {
        let what = "the template has no runtime to preload modules in; choose one (--runtime)";
        return Err(Error::InvalidInput(what.into()));
    }
    if runtime == Runtime::None && recipe.typical_code.is_some() {
        let what = "the template has no runtime to try the code in; choose one (--runtime)";
        return Err(Error::InvalidInput(what.into()));
    }
    if std::mem::replace(&mut settings.runtime, runtime) != runtime {
        settings.preload.clear();
        settings.typical_code = None;
    }
    settings.typical_code = recipe.typical_code.clone().or(settings.typical_code.take());
    for name in &recipe.preload {
        if !settings.preload.contains(name) {
            settings.preload.push(name.clone());
        }
    }
    Ok(())
}
