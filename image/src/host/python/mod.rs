//! Python interpreters, with their standard libraries and packages.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Collector;
use super::collector::find_system_program;
use crate::{Error, Node, Result};

/// What a standard library's folder holds that is of no use in a sandbox, or is not its own.
const NOT_STANDARD: [&str; 6] =
    ["test", "idlelib", "turtledemo", "site-packages", "dist-packages", "EXTERNALLY-MANAGED"];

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
    /// The same for the interpreter that a virtual environment was made from.
    base_sites: Vec<PathBuf>,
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

    /// Asks the interpreter about itself. `program` may be a launcher, such as pyenv's shim.
    fn probe(program: &Path) -> Result<Self> {
        let refuse = |reason: String| Error::Python { path: program.to_owned(), reason };
        let output = script(program, include_str!("probe.py")).output();
        let output = output.map_err(|error| refuse(error.to_string()))?;
        let fields = Vec::from_iter(output.stdout.split(|&byte| byte == 0).map(OsStr::from_bytes));
        let [executable, version, tag, environment, scripts, wheels, library, sites, base_sites, _] =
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
            base_sites: paths(base_sites),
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
    command.args(["-I", "-S", "-B", "-c", source]).stdin(Stdio::null());
    command
}

impl Collector {
    /// Adds the system's `python3`, also as `python`, with its standard library and no packages.
    pub fn add_system_python(&mut self) -> Result<Option<Python>> {
        let Some(program) = find_system_program("python3") else { return Ok(None) };
        let python = Python::probe(&program)?;
        self.add_command(&program)?;
        self.add_standard_library(&python)?;
        self.tree.insert(program.with_file_name("python"), Node::symlink("python3"))?;
        if !self.has_command("python".as_ref()) {
            self.tree.insert("/usr/local/bin/python", Node::symlink(program))?;
        }
        Ok(Some(python))
    }

    fn add_standard_library(&mut self, python: &Python) -> Result<()> {
        let unwanted = |below: &Path| {
            let name = below.file_name().unwrap_or_default().as_bytes();
            NOT_STANDARD.iter().any(|folder| below == Path::new(folder))
                // The host's own start-up hook, static libraries, and bytecode for -O.
                || name.starts_with(b"sitecustomize.")
                || (name.starts_with(b"libpython") && below.parent() != Some(Path::new("")))
                || name.ends_with(b".opt-1.pyc")
                || name.ends_with(b".opt-2.pyc")
        };
        for folder in &python.standard_library {
            self.add_folder(folder, &unwanted)?;
        }
        if let Some(folder) = &python.bundled_wheels {
            self.add_folder(folder, &|_| false)?;
        }
        // The `zoneinfo` module's data. `localtime` leads to the host's own setting.
        let extra = |below: &Path| ["localtime", "posix", "right"].map(Path::new).contains(&below);
        self.add_folder(Path::new("/usr/share/zoneinfo"), &extra)
    }
}
