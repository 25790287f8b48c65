//! Dockerfiles: their text is cut into [`lines`], read by its [`syntax`], turned into a [`plan`] of
//! [`actions`], and then built.

mod actions;
mod build;
mod flags;
mod lines;
mod mounts;
mod plan;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;
use std::ffi::OsStr;

use thawbox::{Error, Result, printable};
use thawbox_containers::Source;

use self::syntax::{Instruction, Kind};
use crate::{Context, Variables, refusal};

/// Planning takes a few calls' worth of stack for each.
const MAX_STAGES: usize = 200;

/// A Dockerfile whose syntax is sound.
pub struct Dockerfile {
    name: String,
    escape: char,
    /// The `ARG`s before the first stage.
    globals: Vec<Instruction>,
    /// Each starts with its `FROM`.
    stages: Vec<Vec<Instruction>>,
}

/// What a Dockerfile is built with.
pub struct Inputs {
    /// What it copies from.
    pub context: Context,
    /// The stage to build, in place of the last.
    pub target: Option<String>,
    /// Values for its `ARG`s.
    pub arguments: Variables,
    /// What the names in its `FROM` and `--from` mean, in place of a stage or a registry's image.
    pub origins: BTreeMap<String, Origin>,
    /// For `RUN --mount=type=secret`, by their ids.
    pub secrets: BTreeMap<String, Vec<u8>>,
    /// Registries are reached without TLS.
    pub plain_http: bool,
}

/// What a stage can start from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// No files.
    Scratch,
    /// A template in the store.
    Template(String),
    /// An image, or a folder of the host's.
    Image(Source),
}

impl Inputs {
    /// With nothing but a context.
    pub fn new(context: Context) -> Self {
        let (arguments, origins, secrets) = Default::default();
        Self { context, target: None, arguments, origins, secrets, plain_http: false }
    }

    /// Only the user can name a path of the host's. A Dockerfile's own names never are one.
    fn origin(&self, name: &str) -> Result<Origin> {
        let origin = match self.origins.get(name) {
            Some(origin) => origin.clone(),
            None if name == "scratch" => Origin::Scratch,
            None if name.starts_with("template:") => Origin::parse(name.as_ref())?,
            None => Origin::Image(Source::parse(format!("docker://{name}"))?),
        };
        Ok(match origin {
            Origin::Image(source) => Origin::Image(source.plain_http(self.plain_http)),
            other => other,
        })
    }
}

impl Origin {
    /// Takes `template:NAME`, or what [`Source::parse`] does.
    pub fn parse(text: &OsStr) -> Result<Self> {
        match text.to_str().and_then(|it| it.strip_prefix("template:")) {
            Some(name) => thawbox::Store::check_name(name).map(|()| Self::Template(name.into())),
            None => Ok(Self::Image(Source::parse(text)?)),
        }
    }
}

impl Dockerfile {
    /// Reads the file that errors are to call `name`.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let fault = |(line, reason)| refusal(printable(format!("{name}:{line}: {reason}")));
        let (escape, instructions) = syntax::parse(&crate::decode(bytes)).map_err(fault)?;
        let mut file = Self { name: name.into(), escape, globals: Vec::new(), stages: Vec::new() };
        for it in instructions {
            let refuse = |reason: &str| Err(fault((it.line, reason.into())));
            match (&it.kind, file.stages.len()) {
                (Kind::From { .. }, MAX_STAGES) => return refuse("there are too many stages"),
                (Kind::From { name: Some(name), .. }, _) if file.stage_named(name).is_some() => {
                    return refuse("an earlier stage has this name");
                }
                (Kind::From { .. }, _) => file.stages.push(vec![it]),
                (Kind::Arg(_), 0) => file.globals.push(it),
                (_, 0) => return refuse("only ARG can come before the first FROM"),
                (_, count) => file.stages[count - 1].push(it),
            }
        }
        match file.stages.is_empty() {
            true => Err(refusal(format!("{name} has no FROM"))),
            false => Ok(file),
        }
    }

    /// Refuses what could not be built, as far as that shows without reading any base.
    pub fn check(&self, inputs: &Inputs, has_network: bool) -> Result<()> {
        let configure = &mut |name: &str| inputs.origin(name).map(|_| None);
        plan::Planner::plan((self, inputs), has_network, configure).map(drop)
    }

    fn stage_name(&self, number: usize) -> Option<&str> {
        match &self.stages[number][0].kind {
            Kind::From { name, .. } => name.as_deref(),
            _ => None,
        }
    }

    fn stage_named(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        (0..self.stages.len()).find(|&number| self.stage_name(number) == Some(&name))
    }

    fn target(&self, name: Option<&str>) -> Result<usize> {
        let Some(name) = name else { return Ok(self.stages.len() - 1) };
        self.stage_named(name).ok_or_else(|| {
            let names = Vec::from_iter((0..self.stages.len()).filter_map(|it| self.stage_name(it)));
            refusal(format!("{} has no stage {name:?}; it names {names:?}", self.name))
        })
    }

    /// Has `error` say where it arose.
    fn blame(&self, instruction: &Instruction, error: Error) -> Error {
        let place = format!("{}:{}", self.name, instruction.line);
        match error {
            // Its kind decides the exit status.
            Error::Step { command, outcome, reason } => {
                Error::Step { command, outcome, reason: format!("at {place} {reason}") }
            }
            other => refusal(printable(format!("{place}: {other}"))),
        }
    }
}
