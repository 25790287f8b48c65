//! Makes a subject of a peer's description.

use std::ffi::OsString;
use std::time::Duration;

use super::container::Container;
use super::firecracker::Restorer;
use super::fork::Forks;
use super::plain::Plain;
use super::{Child, Runner, Setup};
use crate::error::{Attempt, excerpt};
use crate::peer::Kind;
use crate::programs::Language;
use crate::{Peer, Profile, process};

impl Peer {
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
            (None, Kind::Process | Kind::Fork) => match Language::of(setup.job.runtime) {
                Language::Shell => return None,
                language => asking(language.interpreter()[0].into()),
            },
            (None, kind) if kind.has_command() => asking(self.command.first()?.into()),
            (None, _) => asking(setup.plan.firecracker.clone()?.into()),
        };
        let mut command = process(argv.first()?, &setup.job.path).ok()?;
        let child = Child::spawn(command.args(&argv[1..]), Duration::from_secs(10));
        let stdout = child.and_then(Child::finish).ok()?.stdout;
        Some(excerpt(String::from_utf8_lossy(&stdout).lines().next()?.trim()))
    }

    pub(crate) fn prepare(&self, setup: Setup) -> Attempt<Runner> {
        let (name, words) = (self.name(), &self.command);
        match self.kind {
            Kind::Process => setup.warm_up(name, Plain::for_job(setup, &[], Some(&[]))?),
            Kind::Command => {
                setup.warm_up(name, Plain::for_job(setup, words, self.command_in_root.as_deref())?)
            }
            Kind::Oci => setup.warm_up(name, Container::new(setup, words)?),
            Kind::OciCheckpoint => setup.warm_up(name, Container::checkpointed(setup, words)?),
            Kind::Fork => setup.warm_up(name, Forks::start(setup)?),
            Kind::Firecracker => setup.warm_up(name, Restorer::floor(setup)?),
            Kind::FirecrackerFile => setup.warm_up(name, Restorer::mapping(setup)?),
            Kind::FirecrackerPageServer => setup.warm_up(name, Restorer::served(setup)?),
        }
    }
}
