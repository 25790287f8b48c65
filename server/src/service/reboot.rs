//! Keeping a sandbox's files and not its memory. The steps block.
//!
//! The sandbox is first stored whole, under a passing name. That fixes one moment, and lets it go on
//! if a later step fails. A copy of that gives its files to a guest that has just booted, and what is
//! kept is a snapshot of this guest. So it is resumed like any other.

use std::sync::Arc;

use thawbox::{Options, Sandbox, Template, VolumeMode};

use super::Service;
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::guest::{Guest, GuestState};
use crate::lasting::{Record, Running, Unrecorded};
use crate::random;

impl Service {
    /// What a sandbox has written to an overlay is no part of its own files, and would be lost.
    pub(super) fn check_can_drop_memory(&self, record: &Record) -> Result<()> {
        let mut offered = record.volumes.iter().flat_map(|mount| self.volumes.get(&mount.name));
        match offered.any(|it| it.volume.mode() == VolumeMode::Overlay) {
            true => Err(Failure::unsupported(
                "dropping the memory of a sandbox with an overlay volume",
                "keep it",
            )),
            false => Ok(()),
        }
    }

    /// Stores the guest's files as the snapshot `name`. The guest goes on.
    pub(super) fn save_files(
        &self,
        guest: &Guest,
        record: &Record,
        name: &str,
    ) -> Result<GuestState> {
        self.check_can_drop_memory(record)?;
        let (passing, _held) = self.passing_template()?;
        let (whole, _) = guest.save(&self.paused.store, &passing)?;
        self.reboot(&whole)?.snapshot(&self.snapshots.store, name)?;
        Ok(GuestState::default())
    }

    /// Stores the guest's files as the paused sandbox `id` and ends it, unless that or `keep` fails.
    pub(super) fn suspend_files(
        &self,
        guest: &Guest,
        id: &str,
        keep: impl FnOnce(GuestState) -> Result<()>,
    ) -> Result<()> {
        let ((passing, _held), store) = (self.passing_template()?, &self.paused.store);
        guest.suspend(store, &passing, |_| {
            self.reboot(&store.open(&passing, &mut |_| {})?)?.snapshot(store, id)?;
            keep(GuestState::default())
        })
    }

    /// Starts a sandbox that has only the files of the one that was paused as `template`.
    pub(super) fn start_rebooted(
        &self,
        template: &Template,
        record: &Record,
        permit: Permit,
    ) -> Result<Running> {
        self.check_can_drop_memory(record)?;
        let (passing, held) = self.passing_template()?;
        let template = self.reboot(template)?.snapshot(&self.paused.store, &passing)?;
        let running = self.start_copy(&template, record, GuestState::default(), permit)?;
        Ok(Running { fork_point: Some(held), ..running })
    }

    /// Neither guest has tools or volumes, so nothing outside them can tell that they ran.
    fn reboot(&self, template: &Template) -> Result<Sandbox> {
        Ok(self.start_unpooled(template, Options::default(), &[])?.reboot()?)
    }

    /// A name among the paused sandboxes, and what removes its template.
    fn passing_template(&self) -> Result<(String, Arc<Unrecorded>)> {
        let name = format!("reboot-{}", random::name()?);
        Ok((name.clone(), self.paused.keep_unrecorded(name)))
    }
}
