//! What a job asks for, and how it is carried out.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use thawbox::{Command, Report, Result, Session, Settings};
use thawbox_units::Limit;

use crate::fields::{self, Fields};
use crate::{Bytes, Collected, Rules, put};

/// It has `code`, or `command`, or only `args` for the template's own command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub code: Option<Bytes>,
    /// The name of the file that `code` is the content of.
    pub script: Option<Bytes>,
    pub command: Option<Vec<Bytes>>,
    pub args: Option<Vec<Bytes>>,
    pub stdin: Bytes,
    pub env: BTreeMap<String, Bytes>,
    #[serde(deserialize_with = "fields::limit")]
    pub timeout: Option<Limit>,
    #[serde(deserialize_with = "fields::size")]
    pub memory: Option<u64>,
    pub files: BTreeMap<String, Bytes>,
    pub collect: Vec<String>,
    /// A server of the first release refuses the field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stats: bool,
}

impl Job {
    /// Takes the job's fields, which must be all that are left.
    pub fn from_fields(mut fields: Fields) -> Result<Self, String> {
        let job: Self = fields.take()?;
        fields.finish()?;
        match (&job.code, job.command.as_deref()) {
            (Some(_), Some(_)) => Err("it has both `code` and `command`".into()),
            (None, _) if job.script.is_some() => Err("`script` needs `code`".into()),
            (None, Some([])) => Err("`command` is empty".into()),
            (None, None) if job.args.is_none() => Err("it needs `code` or `command`".into()),
            _ => Ok(job),
        }
    }

    /// About how many bytes its lists hold beyond their text.
    pub fn overhead(&self) -> usize {
        let words = self.command.iter().chain(&self.args).map(Vec::len).sum::<usize>();
        64 * (words + self.env.len() + self.files.len() + self.collect.len())
    }

    /// The job's command. What it sets itself outranks what `defaults` does.
    pub fn to_command(&self, settings: &Settings, defaults: impl FnOnce(&mut Command)) -> Command {
        let words = self.command.iter().chain(&self.args).flatten();
        let mut words = words.cloned().map(Bytes::into_os_string);
        let mut command = match (&self.code, &self.script, &self.command) {
            (Some(code), None, _) => Command::code(code.0.clone()),
            (Some(code), Some(name), _) => {
                Command::script(name.clone().into_os_string(), code.0.clone())
            }
            (None, _, Some(_)) => Command::new(words.next().unwrap_or_default()),
            (None, _, None) => settings.command_for(&Vec::from_iter(words.by_ref())),
        };
        defaults(command.args(words).stats(self.stats));
        for (name, value) in &self.env {
            command.env(name, value.clone().into_os_string());
        }
        if let Some(Limit(limit)) = self.timeout {
            command.timeout(limit);
        }
        command
    }

    /// Puts in the job's files. A relative path starts at `workdir`.
    pub fn put_files(
        &self,
        sandbox: &mut Session,
        settings: &Settings,
        workdir: &Path,
    ) -> Result<()> {
        let mut files = self.files.iter();
        files
            .try_for_each(|(name, content)| put(sandbox, settings, &workdir.join(name), &content.0))
    }

    /// Fills in `collected` as far as it gets, unless the job collects nothing.
    pub fn collect(
        &self,
        sandbox: &mut Session,
        workdir: &Path,
        rules: &Rules,
        report: &mut Report,
        collected: &mut Option<Collected>,
    ) -> Result<()> {
        let mut result = Ok(());
        for name in &self.collect {
            let all = collected.get_or_insert_with(|| Collected::with_room(rules.max_bytes));
            if report.crash.is_some() {
                all.miss(name);
            } else {
                // One path's failure does not keep the others from being saved.
                result = result.and(all.take(sandbox, name, &workdir.join(name), rules));
            }
            report.truncated |= all.is_truncated;
        }
        result
    }
}
