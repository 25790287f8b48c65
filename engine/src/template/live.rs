//! Templates that are snapshots of a sandbox, with its processes and files.

use std::sync::Arc;

use thawbox_snapshotter::{Draft, Snapshot};

use super::manifest::Manifest;
use super::snapshots::{self, Kind};
use super::{Base, Store, Template};
use crate::{Result, Settings};

/// Where a sandbox came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub base: Arc<Base>,
    /// The snapshot that its memory was last the same as, unless it was booted.
    pub parent: Option<Snapshot>,
}

impl Origin {
    /// Makes a template of `draft`, a layer over the parent. With no place, it lives only in memory.
    pub fn save(
        &self,
        draft: Draft,
        memory: u64,
        place: Option<(&Store, &str)>,
    ) -> Result<Template> {
        let settings = Settings { memory, authors_memory: None, ..self.base.settings().clone() };
        let mut manifest = Manifest::new(self.base.manifest.image.clone(), settings);
        manifest.is_live = true;
        let mut base = Base { manifest, stamp: None, ..Base::clone(&self.base) };
        let Some((store, name)) = place else {
            let idle = snapshots::load(&base, draft.finish_unnamed()?)?;
            return Ok(Template { base: Arc::new(base), idle, warm: None });
        };

        base.name = name.into();
        let (staging, layers) = (store.stage(name, &mut |_| {})?, store.layers()?);
        for (layer, file) in base.manifest.image.iter().zip(&base.image.files) {
            layers.link(layer, file, &staging.folder)?;
        }
        // A layer leaves its parent's pages where they are, and has few of its own to look for.
        let donors = if self.parent.is_none() { store.donors(name) } else { Vec::new() };
        draft.share_with(&donors).finish_unsynced(Kind::Live.path(&base, &staging.folder)?)?;
        match store.syncs_once {
            true => staging.publish_unsynced(&base.manifest),
            false => staging.publish(&base.manifest, &mut |_| {}),
        }
    }
}
