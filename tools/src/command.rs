//! `kind = "command"`: a fixed program on the host, which reads the arguments as JSON.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use thawbox::tools::{Call, Json, Refusal, Tool};

use crate::policy::{self, Table};

pub const KEYS: &[&str] = &["command", "arguments", "env"];

/// All that the program learns of the host's environment, besides its own `env`.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
const MAX_COMPLAINT: usize = 64 << 10;
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

struct Program {
    path: PathBuf,
    arguments: Vec<String>,
    env: Vec<(String, String)>,
    folder: PathBuf,
}

pub fn read(table: &Table) -> policy::Result<Tool> {
    let field = table.require("command")?;
    let words =
        field.list()?.iter().map(|word| word.secret_text()).collect::<policy::Result<Vec<_>>>()?;
    let path = words.first().and_then(|name| find(name, field.folder())).ok_or_else(|| {
        field
            .error("there is no such program, or it is not executable; write a list, such as [\"./script\", \"argument\"]")
    })?;
    let mut env =
        Vec::from_iter(INHERITED.iter().flat_map(|&it| Some((it.into(), std::env::var(it).ok()?))));
    for variable in table.entries("env")? {
        env.push((variable.name().into(), variable.secret_text()?));
    }
    let program =
        Program { path, arguments: words[1..].into(), env, folder: field.folder().into() };
    let tool = Tool::exact(move |call| program.run(call));
    Ok(if table.get("arguments").is_some() {
        tool.arguments(policy::declared(table)?)
    } else {
        tool
    })
}

fn find(name: &str, folder: &Path) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let folders = match name.contains('/') {
        true => vec![folder.into()],
        false => Vec::from_iter(std::env::split_paths(&search).filter(|it| it.is_absolute())),
    };
    folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}

impl Program {
    fn run(&self, call: &Call) -> Result<Json, Refusal> {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).env_clear().envs(self.env.clone()).current_dir(&self.folder);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let failed = |cause| Refusal::failed(format!("the host cannot run the program: {cause}"));
        let mut child = command.spawn().map_err(failed)?;
        let conversation = converse(&mut child, call);
        // It has not been waited for, so the number is still its own.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let status = child.wait().map_err(failed)?;
        let [output, complaint] =
            conversation.map_err(|cause| cause.downcast().unwrap_or_else(failed))?;
        if !status.success() {
            let complaint = String::from_utf8_lossy(&complaint);
            let last = complaint.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            return Err(Refusal::failed(format!("the program ended with {status}: {last}")));
        }
        Ok(Json::parse(&output).unwrap_or_else(|_| String::from_utf8_lossy(&output).into()))
    }
}

/// Returns the standard output and the end of standard error, once the program itself has ended.
fn converse(child: &mut Child, call: &Call) -> io::Result<[Vec<u8>; 2]> {
    let ended = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let request = Json::Object(call.exact_arguments()).to_string() + "\n";
    let (mut unsent, mut received) = (request.as_bytes(), [Vec::new(), Vec::new()]);
    let mut stdin = child.stdin.take();
    let outputs = [child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
    let mut outputs =
        outputs.map(|pipe: Option<std::os::fd::OwnedFd>| pipe.map(io::PipeReader::from));
    let pipes = stdin.iter().map(AsFd::as_fd).chain(outputs.iter().flatten().map(AsFd::as_fd));
    pipes.into_iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;

    while !call.is_cancelled() {
        let mut awaited = vec![PollFd::new(&ended, PollFlags::IN)];
        awaited.extend(stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        awaited.extend(outputs.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut awaited, Some(&POLL_INTERVAL)))?;
        let has_ended = !awaited[0].revents().is_empty();

        match stdin.as_mut().map(|pipe| pipe.write(unsent)) {
            Some(Ok(len)) if len < unsent.len() => unsent = &unsent[len..],
            Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => stdin = None,
        }
        for (slot, bytes) in outputs.iter_mut().zip(&mut received) {
            // No pipe holds more, so the last round leaves nothing in it.
            match slot.as_mut().map(|pipe| pipe.take(1 << 20).read_to_end(bytes)) {
                Some(Ok(0)) => *slot = None,
                Some(Err(cause)) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
                _ => {}
            }
        }
        let [output, complaint] = &mut received;
        complaint.drain(..complaint.len().saturating_sub(MAX_COMPLAINT));
        if output.len() > call.max_output() {
            return Err(io::Error::other(Refusal::too_large("the result", call.max_output())));
        } else if has_ended {
            return Ok(received);
        }
    }
    Err(io::Error::other(Refusal::timeout()))
}
