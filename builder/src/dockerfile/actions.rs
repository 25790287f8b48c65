//! What `RUN`, `COPY` and `ADD` do, once their variables have values.

use std::path::PathBuf;

use thawbox::Result;
use thawbox_containers::Config;

use super::flags::Flags;
use super::lines::Document;
use super::plan::absolute;
use super::syntax::{Command, Instruction, Source};
use super::words::Lexer;
use super::{Dockerfile, Inputs};
use crate::files::{Ignore, Wanted};
use crate::steps::{Download, Mount, Mounted, Secret};
use crate::{Destination, Run, Selection, Variables, refusal};

/// Where files come from.
#[derive(Clone, Debug)]
pub enum Place {
    Context,
    Stage(usize),
    /// An image, a template, or what the user has given this name.
    Named(String),
}

#[derive(Clone)]
pub enum Action {
    Run { run: Run, mounts: Vec<Mount<(Place, Wanted)>>, secrets: Vec<Secret> },
    Copy { from: Place, wanted: Wanted, documents: Vec<(PathBuf, String)>, to: Destination },
    Download(Download, Destination),
    MakeFolder { path: String, user: String },
}

/// What one instruction is read in.
pub struct Scope<'a> {
    pub file: &'a Dockerfile,
    pub inputs: &'a Inputs,
    pub has_network: bool,
    /// That of its stage.
    pub number: usize,
    pub config: &'a Config,
    pub instruction: &'a Instruction,
    pub lexer: &'a Lexer<'a>,
}

impl Action {
    /// Those that it reads.
    pub fn places(&self) -> Vec<&Place> {
        let bound = |mount| match mount {
            &Mount { content: Mounted::Bind((ref place, _)), .. } => Some(place),
            _ => None,
        };
        match self {
            Self::Run { mounts, .. } => mounts.iter().filter_map(bound).collect(),
            Self::Copy { from, .. } => vec![from],
            Self::Download(..) | Self::MakeFolder { .. } => Vec::new(),
        }
    }
}

impl Scope<'_> {
    pub fn absolute(&self, path: &str) -> String {
        absolute(self.config.working_dir.as_deref().unwrap_or("/"), path)
    }

    pub fn user(&self) -> String {
        self.config.user.clone().unwrap_or_default()
    }

    pub fn in_shell(&self, text: String) -> Vec<String> {
        let shell =
            self.config.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
        shell.into_iter().chain([text]).collect()
    }

    pub fn run(
        &self,
        command: &Command,
        documents: &[Document],
        env: &Variables,
    ) -> Result<Action> {
        let known = ["mount", "network", "security"];
        let flags = Flags::new(&self.instruction.flags, self.lexer, ("--", &known))?;
        flags.choice("security", &["sandbox"])?;
        let is_offline =
            flags.choice("network", &["default", "none"])?.is_some_and(|it| it == "none");
        let (user, workdir) = (self.user(), self.absolute("."));
        let mut run = Run { env: env.clone(), user, workdir, is_offline, ..Run::default() };
        (run.name, run.words) = match (command, documents) {
            (Command::Exec(words), _) => (words.join(" "), words.clone()),
            (Command::Shell(text), _) if text.is_empty() => Err(refusal("RUN needs a command"))?,
            (Command::Shell(text), [only]) if *text == only.marker => {
                let mut script = only.content();
                if script.starts_with("#!") {
                    let path = String::from("/dev/pipes/script");
                    run.script = Some((path.clone(), std::mem::replace(&mut script, path)));
                }
                (text.clone(), self.in_shell(script))
            }
            // The shell reads them itself.
            (Command::Shell(text), _) => {
                let bodies = documents.iter().map(|it| format!("\n{}{}", it.body, it.name));
                (text.clone(), self.in_shell(format!("{text}{}", String::from_iter(bodies))))
            }
        };
        let (mut mounts, mut secrets) = (Vec::new(), Vec::new());
        for text in flags.written("mount") {
            self.mount(text?, &mut mounts, &mut secrets)?;
        }
        Ok(Action::Run { run, mounts, secrets })
    }

    pub fn copy(&self, is_add: bool, sources: &[Source], destination: &str) -> Result<Vec<Action>> {
        let own = if is_add { ["checksum", "unpack"] } else { ["from", "parents"] };
        let known = [&own[..], &["chown", "chmod", "exclude", "link"]].concat();
        let flags = Flags::new(&self.instruction.flags, self.lexer, ("--", &known))?;
        // It changes only how Docker caches the step.
        flags.switch("link")?;
        let mut exclude = Ignore::default();
        flags.written("exclude").try_for_each(|it| exclude.add(&self.lexer.word(it?)?))?;
        let (path, unpacks) = (self.lexer.word(destination)?, flags.switch("unpack")?);
        let is_folder = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
        let to = Destination {
            path: format!("{}{}", self.absolute(&path), if is_folder { "/" } else { "" }),
            owner: flags.text(&["chown"])?.filter(|it| !it.is_empty()),
            mode: flags.text(&["chmod"])?.map(|it| it.parse()).transpose()?,
            unpacks: unpacks.unwrap_or(is_add),
            keeps_parents: flags.switch("parents")?.unwrap_or(false),
        };
        let checksum = flags.text(&["checksum"])?.map(|it| checksum(&it)).transpose()?;
        let mut wanted = Wanted { patterns: Vec::new(), exclude, keeps_parents: to.keeps_parents };
        let (mut actions, mut documents) = (Vec::new(), Vec::new());
        for source in sources {
            match source {
                Source::Document(it) => {
                    let text = it.content();
                    let text = if it.is_quoted() { text } else { self.lexer.document(&text)? };
                    documents.push((thawbox_containers::without_dots(it.name.as_ref()), text));
                }
                Source::Path(text) => match self.lexer.word(text)? {
                    url if self.is_url(&url, is_add)? => {
                        let to = Destination { unpacks: unpacks.unwrap_or(false), ..to.clone() };
                        actions.push(Action::Download(
                            Download { url, checksum: checksum.clone() },
                            to,
                        ));
                    }
                    pattern => wanted.patterns.push(pattern),
                },
            }
        }
        if checksum.is_some() && (sources.len(), actions.len()) != (1, 1) {
            return Err(refusal("--checksum is for one URL"));
        } else if sources.len() > 1 && !actions.is_empty() && !is_folder {
            return Err(refusal(format!("several files cannot all become {path}; write {path}/")));
        } else if actions.len() < sources.len() {
            let from = self.place(flags.text(&["from"])?, &wanted)?;
            actions.push(Action::Copy { from, wanted, documents, to });
        }
        Ok(actions)
    }

    /// What `--from` names. What is `wanted` of the context must be there.
    pub fn place(&self, from: Option<String>, wanted: &Wanted) -> Result<Place> {
        let Some(name) = from.filter(|it| !it.is_empty()) else {
            return Selection::check(&self.inputs.context, wanted).map(|()| Place::Context);
        };
        match name.parse().ok().or(self.file.stage_named(&name)) {
            _ if self.inputs.origins.contains_key(&name) => Ok(Place::Named(name)),
            Some(stage) if stage < self.number => Ok(Place::Stage(stage)),
            Some(_) => Err(refusal(format!("no stage {name:?} comes before this one"))),
            None => Ok(Place::Named(name)),
        }
    }

    fn is_url(&self, source: &str, is_add: bool) -> Result<bool> {
        let is_web = source.starts_with("http://") || source.starts_with("https://");
        let is_git = ["git@", "git://", "ssh://"].iter().any(|it| source.starts_with(it))
            || is_web && source.split(['#', '?']).next().is_some_and(|it| it.ends_with(".git"));
        Err(refusal(match () {
            () if is_git => "a Git repository is not supported as a source; use RUN git clone",
            () if is_web && !is_add => "COPY takes no URL; use ADD",
            () if is_web && !self.has_network => "a URL needs a --policy that allows its host",
            () => return Ok(is_web),
        }))
    }
}

fn checksum(text: &str) -> Result<String> {
    let is_hash = |it: &&str| it.len() == 64 && it.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hash = text.strip_prefix("sha256:").filter(is_hash).map(str::to_lowercase);
    hash.ok_or_else(|| refusal("write --checksum=sha256: and 64 hexadecimal digits"))
}
