//! A line of `thawbox batch`: what to run, with which input, and what to bring back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use thawbox_units::Limit;

use crate::fields::{self, Fields};
use crate::{Bytes, Name};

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
    pub env: BTreeMap<Name, Bytes>,
    #[serde(deserialize_with = "fields::limit")]
    pub timeout: Option<Limit>,
    #[serde(deserialize_with = "fields::size")]
    pub memory: Option<u64>,
    /// A server of the first release refuses the field.
    #[serde(deserialize_with = "fields::size", skip_serializing_if = "Option::is_none")]
    pub disk: Option<u64>,
    /// A server of the first release refuses the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    pub files: BTreeMap<Name, Bytes>,
    pub collect: Vec<Name>,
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

    /// The program, if it names one, and the arguments.
    pub fn words(&self) -> impl Iterator<Item = &Bytes> {
        self.command.iter().chain(&self.args).flatten()
    }

    /// About how many bytes its lists hold beyond their text.
    pub fn overhead(&self) -> usize {
        96 * (self.words().count() + self.env.len() + self.files.len() + self.collect.len())
    }
}
