//! Code and commands, within their limits on time.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use thawbox::{Command, Handle, Outcome};

use super::McpServer;
use super::answer::Answer;
use crate::failure::{Failure, Result};
use crate::guest::{Cell, Event, Execution, Guest, Spec, Start, Variables};

/// How often the use of CPU time is looked at.
const POLL: Duration = Duration::from_millis(50);

pub enum Task {
    Code { code: String, language: Option<String> },
    Command { command: String, stdin: Option<String> },
}

impl McpServer {
    /// Once there is a sandbox, a failure goes into the answer, after the output so far.
    pub(super) async fn run(
        &self,
        task: Task,
        sandbox: Option<String>,
        timeout: Option<f64>,
        answer: &mut Answer,
    ) -> Result<()> {
        let (limit, lease) = (self.limit(timeout)?, self.sandbox(sandbox.as_deref()).await?);
        let guest = &lease.0;
        let work = async {
            match task {
                Task::Code { code, language } => self.run_code(guest, code, language, answer).await,
                Task::Command { command, stdin } => {
                    self.run_command(guest, command, stdin, answer).await
                }
            }
        };
        let ending = tokio::select! {
            ending = work => ending,
            ending = self.watch_cpu_time(guest) => ending,
            () = tokio::time::sleep(limit) => Err(Failure::invalid(format!("stopped at its timeout of {limit:?}"))),
        };
        ending.unwrap_or_else(|failure| answer.fail(failure.message));
        self.add_background_output(guest, answer).await;
        Ok(())
    }

    async fn run_code(
        &self,
        guest: &Arc<Guest>,
        code: String,
        language: Option<String>,
        answer: &mut Answer,
    ) -> Result<()> {
        let context = guest.default_context(language.as_deref(), &self.resolve("".as_ref()))?;
        let cell = Cell { code, env: Variables::new(), is_for_e2b: false };
        let Execution { mut lines, start, .. } = context.execute(guest.clone(), &cell)?;
        // The few lines that can come before it fit in their channel.
        match start.await {
            Ok(Start::Warm) => answer.warmth(None),
            Ok(Start::Cold(reason)) => {
                answer.note(format!("the interpreter started cold: {reason}"));
                answer.warmth(Some(reason.to_string()));
            }
            Ok(Start::NoRuntime) => {
                answer.warmth(Some("the template has no runtime for this language".into()));
            }
            Err(_) => {}
        }
        while let Some(line) = lines.recv().await {
            let message: Value = serde_json::from_slice(&line).map_err(|cause| {
                Failure::internal(format!("cannot read the interpreter's answer: {cause}"))
            })?;
            let field = |name: &str| message[name].as_str().unwrap_or_default();
            match field("type") {
                "stdout" | "stderr" => answer.text(field("text").as_bytes()),
                "result" => {
                    let mut pictures = ["png", "jpeg"]
                        .into_iter()
                        .filter_map(|it| BASE64_STANDARD.decode(field(it)).ok());
                    if !pictures.any(|picture| answer.image(&picture)) {
                        // The text of IPython's `Markdown` and its kin is only the name of a class.
                        let is_name = field("text").starts_with("<IPython.core.display.");
                        let forms = ["text", "markdown", "latex", "html"].map(field);
                        let form = forms.iter().skip(is_name.into()).find(|it| !it.is_empty());
                        answer.paragraph(form.unwrap_or(&forms[0]));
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
        struct KillOnDrop(Handle);
        impl Drop for KillOnDrop {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let has_bash = guest.call(|_, view| Ok(view.try_stat("/bin/bash", true)?)).await?.is_some();
        let mut command = Command::new(if has_bash { "/bin/bash" } else { "sh" });
        guest.apply_env(command.args(["-c", &line]).workdir(&self.config.workdir));
        let (process, mut events) =
            guest.start(command, Spec { has_stdin: stdin.is_some(), ..Spec::default() }).await?;
        let (_kill, input) = (KillOnDrop(process.handle.clone()), process.stdin.clone());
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
                Event::Cut(len) => answer.note(format!("{len} bytes of output were cut")),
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

    /// Adds what the processes that earlier commands left in the background have printed since.
    async fn add_background_output(&self, guest: &Guest, answer: &mut Answer) {
        let mut news = Answer::new(self.config.max_output / 4);
        for mut events in guest.processes.backlog.unseen() {
            news.paragraph("");
            while let Some(event) = events.recv().await {
                match event {
                    Event::Stdout(bytes) | Event::Stderr(bytes) => news.text(&bytes),
                    Event::Cut(len) => news.paragraph(&format!("[{len} bytes were cut]\n")),
                    Event::End(_) => {}
                }
            }
        }
        let text = news.take_text();
        if !text.trim().is_empty() {
            answer.note(format!("from the background:\n{}", text.trim_end()));
        }
    }

    /// A call can ask for less time than the server allows, and not for more.
    fn limit(&self, asked: Option<f64>) -> Result<Duration> {
        let most = self.config.timeout.unwrap_or(Duration::MAX);
        match asked.map(Duration::try_from_secs_f64) {
            None => Ok(most),
            Some(Ok(asked)) if !asked.is_zero() => Ok(asked.min(most)),
            Some(_) => Err(Failure::invalid("`timeout` must be a number of seconds above 0")),
        }
    }

    /// Fails once the call has used up its CPU time, and returns no sooner.
    async fn watch_cpu_time(&self, guest: &Arc<Guest>) -> Result<()> {
        let Some(most) = self.config.cpu_time else { return std::future::pending().await };
        let used = || guest.call(|guest, _| Ok(guest.sandbox.usage().0));
        let before = used().await?;
        while used().await?.saturating_sub(before) < most {
            tokio::time::sleep(POLL).await;
        }
        Err(Failure::invalid(format!("stopped after {most:?} of CPU time")))
    }
}
