//! Takes each call to what it asks for.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::answer::Answer;
use super::running::Task;
use super::{Lease, McpServer, ports};
use crate::failure::{Failure, Result};
use crate::lock;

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
    PublishPort {
        sandbox: String,
        port: u16,
    },
}

impl McpServer {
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
                self.run(Task::Code { code, language }, sandbox, timeout, &mut answer).await?;
            }
            Action::RunCommand { command, stdin, sandbox, timeout } => {
                self.run(Task::Command { command, stdin }, sandbox, timeout, &mut answer).await?;
            }
            Action::ReadFile { path, offset, sandbox } => {
                let lease = self.sandbox(sandbox.as_deref()).await?;
                self.read_file(&lease.0, &path, offset.unwrap_or(0), &mut answer).await?;
            }
            Action::WriteFile { sandbox, path, content, base64 } => {
                let invalid = |why| Failure::invalid(format!("`content` is not Base64: {why}"));
                let content = match base64 {
                    Some(true) => BASE64_STANDARD.decode(content).map_err(invalid)?,
                    _ => content.into(),
                };
                let (lease, path) = (self.sandbox(Some(&sandbox)).await?, self.resolve(&path));
                answer.note(format!("wrote {} bytes to {}", content.len(), path.display()));
                lease.0.call(move |_, view| Ok(view.write(path, content)?)).await?;
            }
            Action::CloseSandbox { sandbox } => {
                let guest = self.existing(&sandbox).await?.0.clone();
                lock(&self.named).remove(&sandbox);
                // A call under way would keep it alive.
                drop(Lease(guest));
                answer.note(format!("{sandbox:?} is closed"));
            }
            Action::ExportFiles { sandbox, path, name, overwrite } => {
                let lease = self.existing(&sandbox).await?;
                self.export(&lease.0, &path, name, overwrite == Some(true), &mut answer).await?;
            }
            Action::PublishPort { sandbox, port } => {
                let address = ports::publish(&self.existing(&sandbox).await?.0, port).await?;
                answer
                    .note(format!("http://{address} leads to port {port}, on the user's machine"));
            }
        }
        Ok(answer.finish())
    }

    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        let settings = self.config.pool.template().settings();
        if let Some((home, below)) = settings.env.get("HOME").zip(path.strip_prefix("~").ok()) {
            return Path::new(home).join(below).components().collect();
        }
        let start = Path::new(&settings.workdir);
        start.join(&self.config.workdir).join(path).components().collect()
    }
}
