//! What each tool does.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Map, Value};
use thawbox::copy::{CopyOut, is_repository};
use thawbox::{Command, EntryKind, Handle, Outcome, Transfer};

use super::Session;
use super::answer::{Answer, MAX_IMAGE};
use crate::failure::{Failure, Result};
use crate::guest::{Event, Guest, Language, Spec, Variables, files};
use crate::lock;

/// How often the use of CPU time is looked at.
const LOOK: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(tag = "tool", rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    RunCode {
        code: String,
        language: Option<String>,
        sandbox: Option<String>,
        timeout: Option<f64>,
    },
    RunCommand {
        command: String,
        stdin: Option<String>,
        sandbox: Option<String>,
        timeout: Option<f64>,
    },
    ReadFile {
        path: PathBuf,
        offset: Option<u64>,
        sandbox: Option<String>,
    },
    WriteFile {
        sandbox: String,
        path: PathBuf,
        content: String,
        base64: Option<bool>,
    },
    CloseSandbox {
        sandbox: String,
    },
    ExportFiles {
        sandbox: String,
        path: PathBuf,
        name: Option<PathBuf>,
        overwrite: Option<bool>,
    },
}

impl Session {
    pub(super) async fn act(
        &self,
        tool: &str,
        mut arguments: Map<String, Value>,
    ) -> Result<CallToolResult> {
        arguments.insert("tool".into(), tool.into());
        let action = Action::deserialize(arguments)
            .map_err(|cause| Failure::invalid(format!("bad arguments: {cause}")))?;
        let mut answer = Answer::new(self.config.max_output);
        match action {
            Action::RunCode { code, language, sandbox, timeout } => {
                let (limit, lease) =
                    (self.limit(timeout)?, self.sandbox(sandbox.as_deref()).await?);
                let ending = self
                    .within(limit, &lease.0, self.run_code(&lease.0, code, language, &mut answer))
                    .await;
                ending.unwrap_or_else(|failure| answer.fail(failure.message));
            }
            Action::RunCommand { command, stdin, sandbox, timeout } => {
                let (limit, lease) =
                    (self.limit(timeout)?, self.sandbox(sandbox.as_deref()).await?);
                let ending = self
                    .within(
                        limit,
                        &lease.0,
                        self.run_command(&lease.0, command, stdin, &mut answer),
                    )
                    .await;
                ending.unwrap_or_else(|failure| answer.fail(failure.message));
            }
            Action::ReadFile { path, offset, sandbox } => {
                let lease = self.sandbox(sandbox.as_deref()).await?;
                self.read_file(&lease.0, &path, offset.unwrap_or(0), &mut answer).await?;
            }
            Action::WriteFile { sandbox, path, content, base64 } => {
                let content = if base64 == Some(true) {
                    BASE64_STANDARD.decode(content)
                } else {
                    Ok(content.into())
                };
                let content = content.map_err(|cause| {
                    Failure::invalid(format!("`content` is not Base64: {cause}"))
                })?;
                let (lease, path) = (self.sandbox(Some(&sandbox)).await?, self.resolve(&path));
                answer.note(format!("wrote {} bytes to {}", content.len(), path.display()));
                let owner = lease.0.own_account(&*lease.0.accounts().await?);
                lease
                    .0
                    .call(move |_, view| {
                        files::write(view, &path, &owner, content.len() as u64, &content[..])
                    })
                    .await?;
            }
            Action::CloseSandbox { sandbox } => {
                self.existing(&sandbox).await?;
                lock(&self.named).remove(&sandbox);
                answer.note(format!("{sandbox:?} is closed"));
            }
            Action::ExportFiles { sandbox, path, name, overwrite } => {
                let lease = self.existing(&sandbox).await?;
                self.export(&lease.0, &path, name, overwrite == Some(true), &mut answer).await?;
            }
        }
        Ok(answer.finish())
    }

    async fn run_code(
        &self,
        guest: &Arc<Guest>,
        code: String,
        language: Option<String>,
        answer: &mut Answer,
    ) -> Result<()> {
        let language = language
            .as_deref()
            .map_or(Ok(Language::usual(guest.settings.runtime)), Language::parse)?;
        let context = guest
            .contexts
            .default_for(language, self.resolve("".as_ref()).to_string_lossy().into())?;
        let mut lines = context.execute(guest.clone(), code, Variables::new());
        while let Some(line) = lines.recv().await {
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let field = |name: &str| message[name].as_str().unwrap_or_default();
            match field("type") {
                "stdout" | "stderr" => answer.text(field("text").as_bytes()),
                "result" => {
                    let mut pictures = ["png", "jpeg"]
                        .into_iter()
                        .filter_map(|it| BASE64_STANDARD.decode(field(it)).ok());
                    if !pictures.any(|picture| answer.image(&picture)) {
                        answer.paragraph(field("text"));
                    }
                }
                "error" => {
                    answer.is_error = true;
                    match field("traceback") {
                        "" => answer.paragraph(&format!("{}: {}", field("name"), field("value"))),
                        traceback => answer.paragraph(traceback),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn run_command(
        &self,
        guest: &Arc<Guest>,
        line: String,
        stdin: Option<String>,
        answer: &mut Answer,
    ) -> Result<()> {
        /// Kills a command that nobody waits for any more.
        struct Leash(Handle);
        impl Drop for Leash {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let has_bash =
            guest.call(|_, view| files::find(view, "/bin/bash".as_ref(), true)).await?.is_some();
        let mut command = Command::new(if has_bash { "/bin/bash" } else { "sh" });
        guest.furnish(command.args(["-c", &line]).workdir(&self.config.workdir));
        let (process, mut events) =
            guest.start(command, Spec { has_stdin: stdin.is_some(), ..Spec::default() }).await?;
        let (_leash, input) = (Leash(process.handle.clone()), process.stdin.clone());
        if let Some(text) = stdin {
            tokio::spawn(async move {
                // A command need not read it all.
                let _ = input.write(text.into()).await;
                input.close().await;
            });
        }
        while let Some(event) = events.recv().await {
            match event {
                Event::Stdout(bytes) | Event::Stderr(bytes) => answer.text(&bytes),
                Event::End(outcome) => match outcome? {
                    Outcome::Exited(0) => {}
                    Outcome::OutOfMemory => {
                        answer.fail("killed, as the sandbox ran out of memory".into())
                    }
                    other => answer.fail(format!("exit status {}", other.exit_code())),
                },
            }
        }
        Ok(())
    }

    async fn read_file(
        &self,
        guest: &Arc<Guest>,
        path: &Path,
        offset: u64,
        answer: &mut Answer,
    ) -> Result<()> {
        let (path, most) = (self.resolve(path), self.config.max_output);
        let wanted = (most as u64).max(if offset == 0 { MAX_IMAGE + 1 } else { 0 });
        let (mut bytes, size) =
            guest.call(move |_, view| files::read(view, &path, offset, wanted)).await?;
        if offset == 0 && answer.image(&bytes) {
            return Ok(());
        }
        bytes.truncate(most);
        if bytes.contains(&0) {
            return Err(Failure::invalid(format!(
                "the file's {size} bytes are not text; use a command to look at them"
            )));
        }
        // A letter that the limit has cut is left for the next part.
        if let Some(cut) = str::from_utf8(&bytes)
            .err()
            .filter(|it| it.error_len().is_none() && it.valid_up_to() > 0)
        {
            bytes.truncate(cut.valid_up_to());
        }
        answer.text(&bytes);
        let end = offset + bytes.len() as u64;
        if end < size {
            answer.note(format!("the file has {size} bytes; read on with offset {end}"));
        }
        Ok(())
    }

    async fn export(
        &self,
        guest: &Arc<Guest>,
        path: &Path,
        name: Option<PathBuf>,
        overwrite: bool,
        answer: &mut Answer,
    ) -> Result<()> {
        let folder = self
            .config
            .export
            .as_ref()
            .ok_or_else(|| Failure::invalid("nothing can be exported"))?;
        let path = self.resolve(path);
        let name = name.or_else(|| path.file_name().map(PathBuf::from)).unwrap_or_default();
        let is_one_name = name.file_name() == Some(name.as_os_str());
        if !is_one_name || is_repository(name.as_os_str().as_encoded_bytes()) {
            return Err(Failure::invalid(format!(
                "an export cannot be called {name:?}; give it a plain `name`"
            )));
        }
        let (target, exclude) = (folder.join(&name), self.config.exclude.clone());
        // The export is a copy of the launch folder that holds one name, so the rules that keep a
        // guest's entries inside a copy keep this one inside too.
        let copy = CopyOut::new(&path, folder).overwrite(overwrite).exclude(exclude);
        let copied = guest.call(move |_, view| {
            let (root, name) = (view.stat("/", false)?, name.into_os_string().into_encoded_bytes());
            let below = |path: &[u8]| {
                if path.is_empty() { name.clone() } else { [&name[..], path].join(&b'/') }
            };
            Ok(copy.apply_from(|source, visit| {
                if source != path {
                    return Err(thawbox::Error::Archive(io::Error::other(
                        "a hard link leads to what is left out",
                    )));
                }
                visit(&root, &mut io::empty()).map_err(thawbox::Error::Archive)?;
                view.export(source, Transfer::default(), |entry, content: &mut dyn Read| {
                    let mut entry = entry.clone();
                    entry.path = below(&entry.path);
                    if let EntryKind::HardLink { target } = &mut entry.kind {
                        *target = below(target);
                    }
                    visit(&entry, content)
                })
            })?)
        });
        let copied = copied.await?;
        answer.note(format!("files copied to {}: {}", target.display(), copied.files));
        copied
            .skipped
            .iter()
            .for_each(|it| answer.paragraph(&format!("left out {}: {}", it.path, it.reason)));
        if !copied.is_complete() {
            answer.fail("the copy is not complete; use another `name`, or `overwrite`".into());
        }
        Ok(())
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        let start = Path::new(&self.config.pool.template().settings().workdir);
        start.join(&self.config.workdir).join(path).components().collect()
    }

    /// A call can ask for less time than the server allows, and not for more.
    fn limit(&self, asked: Option<f64>) -> Result<Option<Duration>> {
        let asked = asked
            .map(|seconds| Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero()));
        let asked = asked.map(|it| {
            it.ok_or_else(|| Failure::invalid("`timeout` must be a number of seconds above 0"))
        });
        Ok(asked.transpose()?.into_iter().chain(self.config.timeout).min())
    }

    /// Drops `work` at a limit on time.
    async fn within(
        &self,
        limit: Option<Duration>,
        guest: &Arc<Guest>,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let used = || guest.call(|guest, _| Ok(guest.sandbox.usage().0));
        let out_of_cpu_time = async {
            let Some(most) = self.config.cpu_time else { return std::future::pending().await };
            let before = used().await?;
            while used().await?.saturating_sub(before) < most {
                tokio::time::sleep(LOOK).await;
            }
            Err(Failure::invalid(format!("stopped after {most:?} of CPU time")))
        };
        let limit = limit.unwrap_or(Duration::MAX);
        tokio::select! {
            ending = work => ending,
            ending = out_of_cpu_time => ending,
            () = tokio::time::sleep(limit) => Err(Failure::invalid(format!("stopped at its timeout of {limit:?}"))),
        }
    }
}
