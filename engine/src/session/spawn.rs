//! A [`Command`] as a request to the guest, and the guest's refusal as an error.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use abi::message::{Failure, Request, Role, Spawn, StreamId};

use super::Profile;
use super::command::{Command, Target};
use crate::{ColdReason, Error, Result, Settings, printable, runtime};

impl Command {
    pub(super) fn to_request(
        &self,
        profile: &Profile,
        [stdin, stdout, stderr]: [StreamId; 3],
        trace: Option<StreamId>,
    ) -> Result<Request> {
        let settings = &profile.settings;
        let defaults = settings.env.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        let own = self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        let defaults = defaults.filter(|(name, _): &(&OsStr, _)| !self.env.contains_key(*name));
        let mut variables = Vec::from_iter(defaults.chain(own));
        variables.sort_unstable_by_key(|&(name, _)| name);
        let is_invalid = |name: &&OsStr| name.is_empty() || name.as_bytes().contains(&b'=');
        if let Some(name) = variables.iter().map(|&(name, _)| name).find(is_invalid) {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot name an environment variable"
            )));
        }
        let env = Vec::from_iter(variables.iter().map(|(name, value)| assignment(name, value)));
        let arguments = self.arguments.iter().map(|argument| argument.as_bytes());
        let (argv, role) = match &self.target {
            Target::Program(program) => {
                let argv = [program.as_bytes()].into_iter().chain(arguments.clone());
                (argv.map(Vec::from).collect(), Role::Program)
            }
            Target::Code { name, source } => {
                let argv = if profile.knows_runtime {
                    Vec::new()
                } else {
                    settings.runtime_argv(false)?
                };
                (argv, self.role_for(name, source, profile))
            }
            Target::Standby => (settings.runtime_argv(true)?, Role::Standby),
            &Target::Running(pid) => {
                return Ok(Request::Attach { pid, streams: [stdin, stdout, stderr] });
            }
        };
        if argv.iter().chain(&env).map(Vec::as_slice).chain(arguments).any(|it| it.contains(&0)) {
            let what = "an argument or environment variable cannot contain a NUL byte";
            return Err(Error::InvalidInput(what.into()));
        }
        let (uid, gid) = self.user.unwrap_or((settings.uid, settings.gid));
        Ok(Request::Spawn(Spawn {
            argv,
            env,
            workdir: resolve(settings, self.workdir.as_deref())?,
            uid,
            gid,
            stdin,
            stdout,
            stderr,
            terminal: self.terminal,
            trace,
            role,
        }))
    }

    fn role_for(&self, name: &OsStr, code: &[u8], profile: &Profile) -> Role {
        let changes = self.changes(&profile.settings);
        let mut variables = Vec::from_iter(changes.map(|(name, value)| assignment(name, value)));
        let may_be_warm = self.cold_reason(profile).is_none();
        variables.extend(self.terminal.filter(|_| may_be_warm).map(|_| runtime::TERMINAL.into()));
        Role::Runtime {
            orders: runtime::orders(name, &self.arguments, &variables, code),
            may_be_warm,
        }
    }

    /// The variables that differ from the template's.
    fn changes(&self, settings: &Settings) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.env.iter().filter(|(name, value)| {
            let default = name.to_str().and_then(|name| settings.env.get(name));
            default.is_none_or(|default| *value != default.as_str())
        })
    }

    /// Why this code cannot use a runtime that is waiting, as far as the host can tell.
    pub(super) fn cold_reason(&self, profile: &Profile) -> Option<ColdReason> {
        let settings = &profile.settings;
        let names = || self.changes(settings).map(|(name, _)| name);
        let needs_own_worker = || {
            self.terminal.is_some() || names().any(|name| settings.runtime.is_applied_late(name))
        };
        if !self.is_code() {
            None
        } else if let Some(name) = names().find(|name| settings.runtime.needs_restart_for(name)) {
            Some(ColdReason::Variable(printable(name.as_bytes())))
        } else if self.user.is_some_and(|user| user != (settings.uid, settings.gid)) {
            Some(ColdReason::User)
        } else {
            (!profile.has_own_kernel && needs_own_worker()).then_some(ColdReason::OtherRelease)
        }
    }

    /// Why the guest could not start this command.
    pub(super) fn explain(&self, failure: Failure, settings: &Settings) -> Error {
        let program = match &self.target {
            Target::Program(program) => printable(program.as_bytes()),
            Target::Code { .. } | Target::Standby => format!("the {} runtime", settings.runtime),
            Target::Running(pid) => {
                return Error::InvalidInput(format!("no command {pid} is waiting to be attached"));
            }
        };
        let reason = match failure {
            Failure::Program { errno } if i32::from(errno) == libc::ENOENT => {
                let reason = "there is no such program in the sandbox".into();
                return Error::ProgramNotFound { program, reason };
            }
            Failure::Interpreter { path } => {
                let reason = format!("its interpreter {} is not in the sandbox", printable(&path));
                return Error::ProgramNotFound { program, reason };
            }
            Failure::ForeignCpu { machine } => {
                format!("it is built for {}; use a build for x86-64", cpu_name(machine))
            }
            Failure::Program { errno } => {
                let remedy = match errno.into() {
                    libc::EACCES => "; it must be an executable file (`chmod +x`)",
                    libc::ENOEXEC => "; a script needs a first line such as `#!/bin/sh`",
                    libc::ENOMEM => "; give the sandbox more memory",
                    libc::E2BIG => "; pass long text through standard input or a file",
                    _ => "",
                };
                format!("{}{remedy}", io::Error::from_raw_os_error(errno.into()))
            }
            other => return refusal(other),
        };
        Error::ProgramNotRunnable { program, reason }
    }
}

fn assignment(name: &OsStr, value: &OsStr) -> Vec<u8> {
    [name.as_bytes(), value.as_bytes()].join(&b'=')
}

/// A path in the guest, taken from the template's working directory.
pub(super) fn resolve(settings: &Settings, path: Option<&Path>) -> Result<Vec<u8>> {
    let mut whole = Path::new("/").join(&settings.workdir);
    whole.extend(path);
    let whole = whole.into_os_string().into_vec();
    if whole.contains(&0) {
        return Err(Error::InvalidInput("a path cannot contain a NUL byte".into()));
    }
    Ok(whole)
}

/// A failure that is not about a program.
pub(super) fn refusal(failure: Failure) -> Error {
    match failure {
        Failure::File { path, errno } => Error::GuestFile {
            path: printable(&path),
            cause: io::Error::from_raw_os_error(errno.into()),
        },
        Failure::Port { port, errno } => {
            Error::GuestPort { port, cause: io::Error::from_raw_os_error(errno.into()) }
        }
        _ => Error::protocol("refused a valid request"),
    }
}

fn cpu_name(machine: u16) -> String {
    match machine {
        3 => "32-bit x86".into(),
        8 => "MIPS".into(),
        20 | 21 => "PowerPC".into(),
        22 => "s390".into(),
        40 => "32-bit Arm".into(),
        183 => "arm64 (aarch64)".into(),
        243 => "RISC-V".into(),
        _ => format!("another CPU (ELF machine {machine})"),
    }
}
