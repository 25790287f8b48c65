//! Adds an interpreter's files to a tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Python;
use crate::host::companions::family;
use crate::host::search::{find_named, find_system_program, is_program};
use crate::host::{Collector, SEARCH_PATH};
use crate::{Content, Error, Kind, Node, Result};

/// What a standard library's folder holds that is not its own, or is of no use without a display.
const NOT_STANDARD: [&str; 7] = [
    "EXTERNALLY-MANAGED",
    "dist-packages",
    "idlelib",
    "site-packages",
    "test",
    "tkinter",
    "turtledemo",
];

impl Collector {
    /// Adds an interpreter or a virtual environment, with the packages installed in it.
    ///
    /// It is the image's `python` and `python3` once [`Python::scripts`] leads the guest's `PATH`.
    /// The interpreter is run to learn its paths, but none of its packages' code is.
    pub fn add_python(&mut self, program_or_environment: impl AsRef<Path>) -> Result<Python> {
        let path = find_named(program_or_environment.as_ref())?;
        let candidates = [path.clone(), path.join("bin/python3"), path.join("bin/python")];
        let program = candidates.into_iter().find(|path| is_program(path)).ok_or_else(|| {
            let reason =
                "it is neither an interpreter nor a folder with a working bin/python".into();
            Error::Python { path, reason }
        })?;
        let python = self.add_python_installation(&program)?;
        if python.virtual_environment.is_none() {
            for link in ["/usr/local/bin/python", "/usr/local/bin/python3"] {
                // A link of the host's own may be on the way to the interpreter.
                if Path::new(link).canonicalize().ok() != python.executable.canonicalize().ok()
                    || self.tree.get(link).is_none()
                {
                    self.tree.insert(link, Node::symlink(&python.executable))?;
                }
            }
        }
        Ok(python)
    }

    /// The host's copy of the interpreter that a guest with this `PATH` runs as `python3`, if the
    /// tree has one and the host has the same.
    ///
    /// The tree and the `PATH` may come from anyone, and name any file of the host's. So nothing is
    /// run but from the system's folders, or from `trusted`.
    pub fn find_python(
        &self,
        search_path: &OsStr,
        trusted: Option<&Path>,
    ) -> Result<Option<Python>> {
        let is_system = |folder: &Path| std::env::split_paths(SEARCH_PATH).any(|it| it == folder);
        let is_trusted = |folder: &Path| Some(folder) == trusted || is_system(folder);
        let mut paths = std::env::split_paths(search_path).map(|folder| folder.join("python3"));
        let found = paths.find_map(|path| Some((self.tree.follow(&path)?.content()?, path)));
        let Some((content, path)) = found else { return Ok(None) };
        // A virtual environment's link leads to an interpreter that has other packages.
        let target = match self.tree.get(&path).map(|node| &node.kind) {
            Some(Kind::Symlink(target)) if path.parent().is_some_and(is_system) => {
                Some(target.clone())
            }
            _ => None,
        };
        for candidate in [Some(path.clone()), target].into_iter().flatten() {
            if candidate.parent().is_some_and(is_trusted)
                && family(&candidate) == "python"
                && holds(&candidate, content)?
            {
                return Python::probe(&candidate).map(Some);
            }
        }
        Ok(None)
    }

    /// Adds the system's `python3`, also as `python`, with its standard library and no package but pip.
    pub(in crate::host) fn add_system_python(&mut self) -> Result<Option<Python>> {
        let Some(program) = find_system_program("python3") else { return Ok(None) };
        let python = Python::probe(&program)?;
        self.add_command(&program)?;
        self.add_standard_library(&python)?;
        self.tree.insert(program.with_file_name("python"), Node::symlink("python3"))?;
        if !self.has_command("python") {
            self.tree.insert("/usr/local/bin/python", Node::symlink(program))?;
        }
        self.add_pip(&python)?;
        self.compile(&python)?;
        Ok(Some(python))
    }

    pub(in crate::host) fn add_python_installation(&mut self, program: &Path) -> Result<Python> {
        let python = Python::probe(program)?;
        self.add_executable(&python.executable)?;
        if is_program(&python.base_executable) {
            self.add_executable(&python.base_executable)?;
        }
        self.add_standard_library(&python)?;

        let mut folders = python.sites.clone();
        // A shared folder such as /usr/local/bin holds much that is not Python's.
        if !std::env::split_paths(SEARCH_PATH).any(|folder| folder == python.scripts) {
            folders.push(python.scripts.clone());
        }
        if let Some(environment) = &python.virtual_environment {
            let parts = ["pyvenv.cfg", "etc", "include", "lib64", "share"];
            folders.extend(parts.map(|part| environment.join(part)));
        }
        for folder in folders {
            self.add_folder(&folder, &is_optimised_bytecode)?;
        }
        self.compile(&python)?;
        Ok(python)
    }

    fn add_standard_library(&mut self, python: &Python) -> Result<()> {
        let unwanted = |below: &Path| {
            let name = below.file_name().unwrap_or_default().as_bytes();
            NOT_STANDARD.iter().any(|folder| below == Path::new(folder))
                // The host's own start-up hook, Tk's binding, and libraries to link against.
                || ["sitecustomize.", "_tkinter.", "libpython"].iter().any(|start| name.starts_with(start.as_bytes()))
                || is_optimised_bytecode(below)
        };
        for folder in python.standard_library.iter().chain(&python.bundled_wheels) {
            self.add_folder(folder, &unwanted)?;
        }
        // The `zoneinfo` module's data. `localtime` leads to the host's own setting.
        let extra = |below: &Path| ["localtime", "posix", "right"].map(Path::new).contains(&below);
        self.add_folder(Path::new("/usr/share/zoneinfo"), &extra)
    }
}

/// Whether this is bytecode that only `python -O` reads.
pub(super) fn is_optimised_bytecode(path: &Path) -> bool {
    [b".opt-1.pyc", b".opt-2.pyc"].iter().any(|end| path.as_os_str().as_bytes().ends_with(*end))
}

fn holds(path: &Path, content: &Content) -> Result<bool> {
    let Ok(own) = Content::host(path) else { return Ok(false) };
    Ok(own.len() == content.len() && own.read(usize::MAX)? == content.read(usize::MAX)?)
}
