//! Python interpreters, with their standard libraries and packages.

mod bytecode;
mod installation;
mod installed;
mod pip;
mod sandboxed;
mod wheels;

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Result};

pub use sandboxed::SandboxedPip;
pub use wheels::Wheels;

/// A Python interpreter on the host.
#[derive(Clone, Debug)]
pub struct Python {
    executable: PathBuf,
    version: String,
    /// The part of a bytecode file's name that tells the interpreter, such as `cpython-311`.
    cache_tag: String,
    virtual_environment: Option<PathBuf>,
    /// Where packages' programs are installed.
    scripts: PathBuf,
    /// Where a distribution keeps the wheels that `venv` installs.
    bundled_wheels: Option<PathBuf>,
    standard_library: Vec<PathBuf>,
    /// The folders that packages are imported from.
    sites: Vec<PathBuf>,
    /// The interpreter that a virtual environment was made from; else `executable` again.
    base_executable: PathBuf,
}

impl Python {
    /// The interpreter's path, on the host and in the image.
    pub fn executable(&self) -> &Path {
        &self.executable
    }

    /// Its version, such as `3.11.2`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The folder of its packages' programs. It belongs at the front of the guest's `PATH`.
    pub fn scripts(&self) -> &Path {
        &self.scripts
    }

    /// The virtual environment's folder, if it is one.
    pub fn virtual_environment(&self) -> Option<&Path> {
        self.virtual_environment.as_deref()
    }

    /// Asks the interpreter about itself. `program` may be a launcher, such as pyenv's shim.
    fn probe(program: &Path) -> Result<Self> {
        let refuse = |reason: String| Error::Python { path: program.to_owned(), reason };
        let output = script(program, include_str!("probe.py")).output();
        let output = output.map_err(|error| refuse(error.to_string()))?;
        let fields = Vec::from_iter(output.stdout.split(|&byte| byte == 0).map(OsStr::from_bytes));
        let [executable, version, tag, environment, scripts, wheels, library, sites, base, _] =
            fields[..]
        else {
            return Err(refuse("it does not answer as Python 3 does; name another".into()));
        };
        let path = |field: &OsStr| Some(PathBuf::from(field)).filter(|path| path.is_absolute());
        let paths = |field: &OsStr| {
            let lines = field.as_bytes().split(|&byte| byte == b'\n');
            lines.map(OsStr::from_bytes).filter_map(path).collect()
        };
        Ok(Self {
            executable: path(executable).ok_or_else(|| refuse("it cannot find itself".into()))?,
            version: version.display().to_string(),
            cache_tag: tag.display().to_string(),
            virtual_environment: path(environment),
            scripts: scripts.into(),
            bundled_wheels: path(wheels),
            standard_library: paths(library),
            sites: paths(sites),
            base_executable: base.into(),
        })
    }
}

impl fmt::Display for Python {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python {} from {}", self.version, self.executable.display())
    }
}

/// A command that runs `source` with only the standard library in reach, and writes no bytecode.
fn script(interpreter: &Path, source: &str) -> Command {
    let mut command = Command::new(interpreter);
    let source = format!("{}\n{source}", include_str!("prelude.py"));
    command.args(["-I", "-S", "-B", "-c", &source]).stdin(Stdio::null());
    // A script removes the folder that this names, so it must never be inherited.
    command.env_remove("THAWBOX_SCRATCH");
    command
}
