//! Other ways to run the same work, as a few lines of TOML describe each.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::time::Duration;

use serde::Deserialize;

use crate::error::{Attempt, excerpt};
use crate::subject::container::Container;
use crate::subject::firecracker::Restorer;
use crate::subject::fork::Forks;
use crate::subject::plain::Plain;
use crate::subject::{Child, Entrant, Setup, process};
use crate::{Error, Profile, Result, Way};

/// Something that Thawbox is measured beside.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    name: String,
    label: Option<String>,
    isolates: String,
    #[serde(default)]
    kind: Kind,
    #[serde(default)]
    command: Vec<String>,
    /// In place of `command`, to show the work a template's files.
    command_in_root: Option<Vec<String>>,
    version: Option<Vec<String>>,
    #[serde(skip)]
    found_version: OnceLock<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    /// The work follows the command.
    #[default]
    Command,
    /// The command is a runtime such as runc.
    Oci,
    /// The same, and it can checkpoint and restore.
    OciCheckpoint,
    /// The work runs on the bare host.
    Process,
    Fork,
    Firecracker,
    FirecrackerFile,
    FirecrackerPageServer,
}

impl Kind {
    fn has_command(self) -> bool {
        matches!(self, Self::Command | Self::Oci | Self::OciCheckpoint)
    }
}

impl Peer {
    /// The peers that need no configuration.
    pub fn built_in() -> Vec<Self> {
        Self::parse("peers.toml", include_str!("peers.toml")).expect("a test reads it")
    }

    /// Reads the tables `[[peer]]` of a TOML file. `name` is for messages.
    pub fn parse(name: &str, text: &str) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            peer: Vec<Peer>,
        }

        let refuse = |why: &str| Error::InvalidInput(format!("{name}: {why}"));
        let File { peer: peers } = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            refuse(&format!("line {}: {}", before.split('\n').count(), error.message()))
        })?;
        for (index, peer) in peers.iter().enumerate() {
            let is_taken = peers[..index].iter().any(|other| other.name == peer.name);
            let flaw = if is_taken { Some("is there twice") } else { peer.flaw() };
            flaw.map_or(Ok(()), |flaw| Err(refuse(&format!("the peer {:?} {flaw}", peer.name))))?;
        }
        Ok(peers)
    }

    fn flaw(&self) -> Option<&'static str> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if self.name.is_empty() || !self.name.bytes().all(is_plain) {
            Some("needs a name of letters, digits, `.`, `_` and `-`")
        } else if ["all", "none"].contains(&self.name()) || self.name.parse::<Way>().is_ok() {
            Some("has a name that `--peers` or `--modes` keeps for itself")
        } else if self.kind.has_command() && self.command.is_empty() {
            Some("needs a `command`")
        } else if !self.kind.has_command() && !self.command.is_empty() {
            Some("is of a kind that takes no `command`")
        } else if self.command_in_root.is_some() && self.kind != Kind::Command {
            Some("is of a kind that takes no `command_in_root`")
        } else if self.command_in_root.as_ref().is_some_and(|it| !it.concat().contains("{root}")) {
            Some("needs `{root}` in its `command_in_root`")
        } else {
            None
        }
    }

    /// Its name on the command line.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn needs_snapshot(&self) -> bool {
        matches!(self.kind, Kind::FirecrackerFile | Kind::FirecrackerPageServer)
    }

    /// Whether it starts from files of its own, which can be made cold.
    pub(crate) fn restores(&self) -> bool {
        !self.starts_afresh() && self.kind != Kind::Fork
    }

    /// Whether it starts any program, and has no state from before.
    pub(crate) fn starts_afresh(&self) -> bool {
        matches!(self.kind, Kind::Command | Kind::Process | Kind::Oci)
    }

    pub(crate) fn is_bare_host(&self) -> bool {
        matches!(self.kind, Kind::Process | Kind::Fork)
    }

    /// Whether it can be given other work without being prepared again.
    pub(crate) fn takes_any_work(&self) -> bool {
        self.is_bare_host() || self.kind == Kind::Command
    }

    pub(crate) fn profile(&self, setup: Setup) -> Profile {
        let version =
            self.found_version.get_or_init(|| self.ask_version(setup).unwrap_or_default());
        Profile {
            name: self.name.clone(),
            label: self.label.as_ref().unwrap_or(&self.name).clone(),
            isolates: self.isolates.clone(),
            version: version.clone(),
            is_thawbox: false,
        }
    }

    fn ask_version(&self, setup: Setup) -> Option<String> {
        let asking = |program: OsString| vec![program, "--version".into()];
        let argv = match (&self.version, self.kind) {
            (Some(argv), _) => argv.iter().map(Into::into).collect(),
            // Never the user's own program, which may do anything with that option.
            (None, Kind::Process | Kind::Fork) => asking(setup.job.interpreter()?.into()),
            (None, kind) if kind.has_command() => asking(self.command.first()?.into()),
            (None, _) => asking(setup.plan.firecracker.clone()?.into()),
        };
        let mut command = process(argv.first()?, &setup.job.path).ok()?;
        let child = Child::spawn(command.args(&argv[1..]), Duration::from_secs(10));
        let stdout = child.and_then(Child::finish).ok()?.stdout;
        Some(excerpt(String::from_utf8_lossy(&stdout).lines().next()?.trim()))
    }

    pub(crate) fn prepare(&self, setup: Setup) -> Attempt<Entrant> {
        let (name, words) = (self.name(), &self.command);
        match self.kind {
            Kind::Process => setup.enter(name, Plain::for_job(setup, &[], Some(&[]))?),
            Kind::Command => {
                setup.enter(name, Plain::for_job(setup, words, self.command_in_root.as_deref())?)
            }
            Kind::Oci => setup.enter(name, Container::new(setup, words)?),
            Kind::OciCheckpoint => setup.enter(name, Container::checkpointed(setup, words)?),
            Kind::Fork => setup.enter(name, Forks::start(setup)?),
            Kind::Firecracker => setup.enter(name, Restorer::floor(setup)?),
            Kind::FirecrackerFile => setup.enter(name, Restorer::mapping(setup)?),
            Kind::FirecrackerPageServer => setup.enter(name, Restorer::served(setup)?),
        }
    }
}
