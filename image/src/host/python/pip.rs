//! pip itself: where the host keeps it, how the host runs it, and the default set's copy.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::installation::is_optimised_bytecode;
use super::{Python, Wheels, script};
use crate::host::Collector;
use crate::host::search::matching;
use crate::{Error, Kind, Node, Result};

/// It serves whichever `python3` leads the `PATH`, so it never installs for another in silence.
const COMMAND: &str = "\
#!/usr/bin/env python3
import sys
from pip._internal.cli.main import main
sys.exit(main())
";

/// Neither notice is of use in a sandbox.
const SETTINGS: &str = "[global]\ndisable-pip-version-check = true\nroot-user-action = ignore\n";

impl Python {
    /// The wheel of pip that `venv` installs.
    pub(super) fn pip_wheel(&self) -> Option<PathBuf> {
        let own = self.standard_library.iter().map(|folder| folder.join("ensurepip/_bundled"));
        let mut folders = self.bundled_wheels.iter().cloned().chain(own);
        folders.find_map(|folder| matching(&folder, "pip-*.whl").pop())
    }

    /// The folder of an installed pip.
    pub(super) fn pip_package(&self) -> Option<PathBuf> {
        let debians = Path::new("/usr/lib/python3/dist-packages");
        let sites = self.sites.iter().map(PathBuf::as_path).chain([debians]);
        sites.map(|site| site.join("pip")).find(|path| path.is_dir())
    }

    /// A command that runs pip on the host, where it can start no program. pip takes the packages
    /// whose metadata is in `installed` for installed.
    pub(super) fn pip(&self, scratch: &Path, installed: &Path) -> Result<Command> {
        let mut pip = script(&self.executable, include_str!("run_pip.py"));
        pip.arg(self.importable_pip(scratch)?).arg(installed).env("THAWBOX_SCRATCH", scratch);
        Ok(pip)
    }

    /// A path from which it can import pip and nothing else.
    fn importable_pip(&self, scratch: &Path) -> Result<PathBuf> {
        if let Some(wheel) = self.pip_wheel() {
            return Ok(wheel);
        }
        let package = self.pip_package().ok_or_else(|| {
            Error::Pip(format!(
                "{self} has no pip; install it (on Debian: apt install python3-venv)"
            ))
        })?;
        let folder = scratch.join("pip");
        let linked = fs::create_dir(&folder).and_then(|()| symlink(package, folder.join("pip")));
        linked.map(|()| folder).map_err(Error::io("make a scratch folder for pip"))
    }
}

impl Collector {
    /// Gives the system's `python` a pip, if the host has one installed or keeps one for `venv`.
    pub(super) fn add_pip(&mut self, python: &Python) -> Result<()> {
        if let Some(package) = python.pip_package() {
            let metadata = matching(package.parent().unwrap_or(&package), "pip-*-info");
            for folder in metadata.iter().chain([&package]) {
                self.add_folder(folder, &is_optimised_bytecode)?;
            }
        } else if let Some(wheel) = python.pip_wheel() {
            let requirements = vec![wheel.into()];
            self.add_wheels(python, &Wheels { requirements, ..Wheels::default() })?;
        } else {
            return Ok(());
        }
        for name in ["pip", "pip3"] {
            self.tree.remove(python.scripts.join(name));
            let command = Node::new(Kind::File(COMMAND.into()), 0o755);
            self.tree.insert(Path::new("/usr/bin").join(name), command)?;
        }
        self.tree.insert("/etc/pip.conf", Node::file(SETTINGS))
    }
}
