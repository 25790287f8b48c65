//! Runs one line on a server.

use serde::Deserialize;
use serde_json::value::RawValue;
use thawbox::Result;
use thawbox_jobs::{Job, Request, to_line};

use super::Arguments;
use super::job::Id;
use super::schedule::Answer;
use crate::client::{failure, read_json};
use crate::remote::Remote;
use crate::values::Limit;

pub struct RemoteRunner {
    remote: Remote,
    max_copy_size: u64,
    copy_timeout: Limit,
}

/// What must be there, and what only this side may write.
#[derive(Deserialize)]
struct Verdict {
    outcome: String,
    id: Option<serde::de::IgnoredAny>,
}

impl RemoteRunner {
    pub fn new(url: &str, arguments: &Arguments) -> Result<Self> {
        let remote = Remote::fresh(url, &arguments.sandbox)?;
        Ok(Self {
            remote,
            max_copy_size: arguments.max_copy_size,
            copy_timeout: arguments.copy_timeout,
        })
    }

    pub fn answer(&self, number: u64, id: &Id, job: Job) -> Result<Answer> {
        let (max_copy_size, copy_timeout) = (Some(self.max_copy_size), Some(self.copy_timeout));
        let request = Request { max_copy_size, copy_timeout, ..self.remote.request(job) };
        let result: Box<RawValue> = read_json(self.remote.send(&request)?)?;
        let verdict =
            serde_json::from_str::<Verdict>(result.get()).ok().filter(|it| it.id.is_none());
        let fields = result.get().strip_prefix('{').filter(|fields| !fields.contains('\n'));
        let (verdict, fields) = verdict
            .zip(fields)
            .ok_or_else(|| failure("the server's answer is no result".into()))?;
        let is_error = verdict.outcome == "error";
        let line = if is_error { format!("\"line\":{number},") } else { String::new() };
        Ok(Answer {
            line: format!("{{\"id\":{},{line}{fields}\n", to_line(id).trim_end()),
            is_error,
        })
    }
}
