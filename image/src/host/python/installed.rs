//! The Python packages that a tree has already.

use std::fs;
use std::path::{Path, PathBuf};

use super::Python;
use super::bytecode::cache_path;
use crate::{Error, Node, Result, Tree};

/// The most of a package's metadata or list of files that is read.
const MAX_METADATA: usize = 16 << 20;

/// Writes into `folder` the metadata of the tree's packages and none of their code, so that pip
/// counts them as installed. Their lists of files are empty: it has nothing to remove on the host.
pub fn describe(tree: &Tree, python: &Python, folder: &Path) -> Result<()> {
    for package in packages(tree, python) {
        let mut files = ["METADATA", "PKG-INFO"].iter().map(|name| package.join(name));
        let Some(metadata) = files.find_map(|path| tree.follow(path)?.content()) else { continue };
        let metadata = metadata.read(MAX_METADATA)?;
        let copy = folder.join(package.with_extension("dist-info").file_name().unwrap_or_default());
        fs::create_dir_all(&copy)
            .and_then(|()| fs::write(copy.join("METADATA"), metadata))
            .and_then(|()| fs::write(copy.join("RECORD"), ""))
            .map_err(Error::io("describe the installed packages to pip"))?;
    }
    Ok(())
}

/// Removes other versions of the package whose metadata is about to be put at `new`.
pub fn remove_replaced(tree: &mut Tree, python: &Python, new: &Path) -> Result<()> {
    let Some(site) = new.parent() else { return Ok(()) };
    for old in packages(tree, python) {
        if old.parent() != Some(site) || project(&old) != project(new) {
            continue;
        }
        let record = tree.follow(old.join("RECORD")).and_then(Node::content);
        let record =
            record.map(|record| record.read(MAX_METADATA)).transpose()?.unwrap_or_default();
        for line in String::from_utf8_lossy(&record).lines() {
            // A line is `path,hash,size`, and only the path can hold a comma.
            let Some(file) = line.rsplitn(3, ',').nth(2) else { continue };
            let file = site.join(file.trim_matches('"'));
            for file in [cache_path(&file, python), file] {
                tree.remove(&file);
                // An empty folder would still be imported, as a namespace package.
                for folder in file.ancestors().skip(1).take_while(|&folder| folder != site) {
                    if tree.names(folder).is_empty() {
                        tree.remove(folder);
                    }
                }
            }
        }
        tree.remove(old);
    }
    Ok(())
}

/// Each package's metadata folder.
fn packages(tree: &Tree, python: &Python) -> Vec<PathBuf> {
    let paths = python
        .sites
        .iter()
        .flat_map(|site| tree.names(site).into_iter().map(|name| site.join(name)));
    paths
        .filter(|path| path.extension().is_some_and(|end| end == "dist-info" || end == "egg-info"))
        .collect()
}

/// `zope_interface` for `Zope.Interface-6.0.dist-info`.
fn project(metadata: &Path) -> String {
    let name = metadata.file_stem().unwrap_or_default().to_string_lossy();
    name.split('-').next().unwrap_or_default().replace('.', "_").to_lowercase()
}
