//! Templates that are snapshots of a sandbox, with its processes and files.

use std::sync::Arc;

use thawbox_snapshotter::Snapshot;

use super::manifest::Manifest;
use super::snapshots::{self, Kind};
use super::{Base, Store, Template};
use crate::options::Limits;
use crate::session::Frozen;
use crate::volume::Volumes;
use crate::{Result, Settings};

/// Where a sandbox came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub base: Arc<Base>,
    /// The snapshot that its memory was last the same as, unless it was booted.
    pub parent: Option<Snapshot>,
    /// The same for its disk.
    pub disk: Option<Snapshot>,
    /// Its snapshot must link to no other's files, which could hold the memory that it has dropped.
    pub is_rebooted: bool,
}

impl Origin {
    /// Makes a template of `guest`, in layers over this. With no place, it has no name on the host.
    pub fn save(
        &self,
        mut guest: Frozen,
        limits: Limits,
        place: Option<(&Store, &str)>,
    ) -> Result<Template> {
        let (parent, has_disk) = (self.parent.as_ref(), self.disk.is_some() || guest.has_disk());
        let manifest =
            Manifest::live(self.base.manifest.image.clone(), self.settings(limits), has_disk);
        let mut base = Base { manifest, stamp: None, ..Base::clone(&self.base) };
        let Some((store, name)) = place else {
            if has_disk {
                let draft = guest.disk_draft(self.disk.as_ref());
                base.disk = Some(draft.finish_unnamed_in(base.new_disk_file()?)?);
            }
            let idle = snapshots::load(&base, guest.draft(parent).finish_unnamed()?)?;
            return Ok(Template { base: Arc::new(base), idle, warm: None });
        };

        base.name = name.into();
        let (staging, layers) = (store.stage(name, &mut |_| {})?, store.layers()?);
        for (layer, file) in base.manifest.image.iter().zip(&base.image.files) {
            layers.link(layer, file, &staging.folder)?;
        }
        let path = |kind: Kind| kind.path(&base, &staging.folder);
        if has_disk {
            guest.disk_draft(self.disk.as_ref()).finish_unsynced(path(Kind::Disk)?)?;
        }
        // A layer leaves its parent's pages where they are, and has few of its own to look for.
        let shares = parent.is_none() && !self.is_rebooted;
        let donors = if shares { store.donors(name) } else { Vec::new() };
        guest.draft(parent).share_with(&donors).finish_unsynced(path(Kind::Live)?)?;
        match store.syncs_once {
            true => staging.publish_unsynced(&base.manifest),
            false => staging.publish(&base.manifest, &mut |_| {}),
        }
    }

    /// That of a sandbox which boots from the same image, with no volumes.
    pub fn before_boot(&self) -> Self {
        let manifest =
            Manifest::new(self.base.manifest.image.clone(), self.base.settings().clone());
        let base = Base { manifest, disk: None, ..Base::clone(&self.base) };
        Self {
            base: base.with_volumes(Volumes::default()),
            parent: None,
            disk: None,
            is_rebooted: true,
        }
    }

    /// Has the next template be a layer over `template`, which this has just made.
    pub fn advance(&mut self, template: &Template) {
        self.parent = Some(template.snapshot(false).clone());
        self.disk.clone_from(&template.base.disk);
    }

    /// The template's, with the sandbox's limits.
    fn settings(&self, Limits { memory, disk, cpus }: Limits) -> Settings {
        let mut settings =
            Settings { memory, cpus, authors_memory: None, ..self.base.settings().clone() };
        if settings.disk_limit(memory) != disk {
            settings.disk = Some(disk);
        }
        settings
    }
}
