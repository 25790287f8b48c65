//! Other ways to run the same work, as a few lines of TOML describe each.

use std::sync::OnceLock;

use serde::Deserialize;

use crate::{Error, Result, Way};

/// Something that Thawbox is measured beside.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub(crate) name: String,
    pub(crate) label: Option<String>,
    pub(crate) isolates: String,
    #[serde(default)]
    pub(crate) kind: Kind,
    #[serde(default)]
    pub(crate) command: Vec<String>,
    /// In place of `command`, to show the work a template's files.
    pub(crate) command_in_root: Option<Vec<String>>,
    pub(crate) version: Option<Vec<String>>,
    #[serde(skip)]
    pub(crate) found_version: OnceLock<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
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
    pub fn has_command(self) -> bool {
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
}
