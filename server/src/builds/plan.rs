//! What a client asks to have built.

use serde::Deserialize;
use thawbox_builder::Mode;

use crate::failure::{Failure, Result};

const MAX_STEPS: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub from_image: Option<String>,
    pub from_template: Option<String>,
    from_image_registry: Option<Login>,
    pub force: Option<bool>,
    steps: Option<Vec<WrittenStep>>,
    pub start_cmd: Option<String>,
    pub ready_cmd: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Login {
    Registry { username: String, password: String },
    Gcp { service_account_json: String },
    Aws {},
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenStep {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
    force: Option<bool>,
}

pub struct Step<'a> {
    pub title: String,
    /// It, and all that follows, is to be taken anew.
    pub is_forced: bool,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Run {
        script: &'a str,
        user: Option<&'a str>,
    },
    Copy {
        upload: &'a str,
        source: &'a str,
        path: &'a str,
        user: Option<&'a str>,
        mode: Option<Mode>,
    },
    Env(&'a [[String; 2]]),
    Workdir(&'a str),
    User(&'a str),
}

impl Plan {
    /// The user and password for the image's registry.
    pub fn login(&self) -> Result<Option<(String, String)>> {
        Ok(match &self.from_image_registry {
            None => None,
            Some(Login::Registry { username, password }) => {
                Some((username.clone(), password.clone()))
            }
            Some(Login::Gcp { service_account_json: key }) => {
                Some(("_json_key".into(), key.clone()))
            }
            Some(Login::Aws {}) => {
                let instead = "give the user AWS, and what `aws ecr get-login-password` prints";
                return Err(Failure::unsupported("AWS's keys for a registry", instead));
            }
        })
    }

    /// Each step, or why it cannot be taken.
    pub fn steps(&self) -> impl Iterator<Item = Result<Step<'_>>> {
        self.steps.iter().flatten().enumerate().map(|(index, step)| match index < MAX_STEPS {
            true => step.read(),
            false => Err(Failure::invalid(format!("a build can have at most {MAX_STEPS} steps"))),
        })
    }
}

impl WrittenStep {
    fn read(&self) -> Result<Step<'_>> {
        let Self { kind, args, files_hash, force } = self;
        let given = |index: usize| args.get(index).map(String::as_str).filter(|it| !it.is_empty());
        let action = match (kind.as_str(), &args[..], files_hash) {
            ("RUN", [script, ..], _) => Action::Run { script, user: given(1) },
            ("COPY", [source, path, ..], Some(upload)) => {
                let mode = given(3).map(str::parse).transpose()?;
                Action::Copy { upload, source, path, user: given(2), mode }
            }
            ("ENV" | "ARG", _, _) if args.len().is_multiple_of(2) => {
                Action::Env(args.as_chunks().0)
            }
            ("WORKDIR", [path], _) => Action::Workdir(path),
            ("USER", [name, ..], _) => Action::User(name),
            _ => {
                let what = format!("the step {kind:.20} with these arguments");
                return Err(Failure::unsupported(&what, "use RUN, COPY, ENV, WORKDIR or USER"));
            }
        };
        // A variable's value may be a secret.
        let shown = match action {
            Action::Env(pairs) => Vec::from_iter(pairs.iter().map(|[name, _]| name.as_str())),
            Action::Copy { source, path, .. } => vec![source, path],
            _ => Vec::from_iter(given(0)),
        };
        let title = format!("{kind} {:.200}", shown.join(" "));
        Ok(Step { title, is_forced: *force == Some(true), action })
    }
}
