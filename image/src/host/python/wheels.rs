//! Installs wheels into a tree.
//!
//! The template's own interpreter runs pip on the host, so the wheels fit it and their scripts name
//! it. pip unpacks them below a scratch folder, and is not allowed to run any package's code.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Python, installed};
use crate::host::Collector;
use crate::host::search::list;
use crate::{Error, Node, Result, Spool, Timestamp};

/// How the errors begin that a package's source could mend. The first is `run_pip.py`'s.
const NO_WHEEL: [&str; 3] =
    ["a requirement is source code", "No matching distribution", "ResolutionImpossible"];

/// Python packages to install. The host's pip settings, such as its index, apply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wheels {
    /// Requirements as pip reads them, such as `pandas==2.2.3` or a wheel's path.
    pub requirements: Vec<OsString>,
    /// Requirements files.
    pub files: Vec<PathBuf>,
}

impl Wheels {
    /// Whether there is nothing to install.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty() && self.files.is_empty()
    }
}

impl Collector {
    /// Installs wheels and their dependencies for `python`, which the tree holds, and compiles them.
    /// If one has no wheel, the error is [`Error::NoWheel`] and the tree is unchanged.
    pub fn add_wheels(&mut self, python: &Python, wheels: &Wheels) -> Result<()> {
        let failed = Error::io("make a scratch folder for pip");
        let scratch = tempfile::Builder::new().prefix("thawbox-pip-").tempdir().map_err(failed)?;
        let base = scratch.path().canonicalize().map_err(failed)?;
        let [root, present, temporary] = ["root", "installed", "tmp"].map(|name| base.join(name));
        [&root, &present, &temporary].into_iter().try_for_each(fs::create_dir).map_err(failed)?;
        installed::describe(&self.tree, python, &present)?;

        let mut pip = python.pip(&base, &present)?;
        pip.args(["install", "--only-binary=:all:", "--no-compile", "--no-input", "--no-user"]);
        pip.args(["--no-warn-script-location", "--no-warn-conflicts", "--no-color", "--quiet"]);
        pip.arg("--disable-pip-version-check").arg("--root").arg(&root);
        for file in &wheels.files {
            // An absolute path is taken for neither an option nor a URL.
            let path = File::open(file).and_then(|_| std::path::absolute(file));
            pip.arg("--requirement").arg(path.map_err(Error::host(file))?);
        }
        pip.arg("--").args(&wheels.requirements);
        pip.env("TMPDIR", temporary).env("PIP_REQUIRE_VIRTUALENV", "0");
        pip.env("PIP_ROOT_USER_ACTION", "ignore").env_remove("PIP_TARGET").env_remove("PIP_PREFIX");

        let output = pip.output().map_err(Error::io("run pip"))?;
        if !output.status.success() {
            return Err(complaint(&String::from_utf8_lossy(&output.stderr)));
        }
        self.add_unpacked(python, &root)?;
        self.compile(python)
    }

    /// Moves what pip put below `root` into the tree.
    fn add_unpacked(&mut self, python: &Python, root: &Path) -> Result<()> {
        let in_image = |path: &Path| Path::new("/").join(path.strip_prefix(root).unwrap_or(path));
        let mut files = Vec::new();
        let mut pending = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            let status = fs::symlink_metadata(&path).map_err(Error::host(&path))?;
            if status.is_file() {
                files.push((path, status));
            } else if status.is_dir() {
                if path.extension().is_some_and(|extension| extension == "dist-info") {
                    installed::remove_replaced(&mut self.tree, python, &in_image(&path))?;
                }
                pending.extend(list(&path)?.into_iter().map(|name| path.join(name)));
            }
        }

        let failed = Error::io("store the wheels' files");
        let mut spool = Spool::new(tempfile::tempfile().map_err(failed)?);
        for (path, status) in files {
            let mut node =
                Node::file(File::open(&path).and_then(|file| spool.append(file)).map_err(failed)?);
            node.metadata.mode = if status.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
            node.metadata.modified = Timestamp::modified(&status);
            self.tree.insert(in_image(&path), node)?;
            self.add_available_libraries(&path, Some(root))?;
        }
        Ok(())
    }
}

/// What pip's error output comes down to, on one line.
fn complaint(stderr: &str) -> Error {
    let errors =
        Vec::from_iter(stderr.lines().filter_map(|line| line.trim().strip_prefix("ERROR: ")));
    let last_line = stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("pip failed");
    match errors[..] {
        [] | ["Exception:"] => Error::Pip(last_line.trim().to_owned()),
        [.., last] if NO_WHEEL.iter().any(|start| last.starts_with(start)) => {
            Error::NoWheel(last.to_owned())
        }
        _ => Error::Pip(errors.join("; ")),
    }
}
