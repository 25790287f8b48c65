//! The folders that the operator offers, and those that clients have made. A client knows them only by
//! name.

mod removal;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use thawbox::{Error, Store, Template, Volume, VolumeMode};

use crate::failure::{Failure, Result};
use crate::totals::Totals;
use crate::{lock, random};

/// What the folders' names end in. They keep a client's name from being one of the store's own.
const KEPT: &str = "volume";
const DESTROYED: &str = "destroyed";

pub struct Offered {
    pub volume: Volume,
    /// What opens its files, and nothing else.
    pub token: String,
    /// A client has made it, so its folder is the node's.
    is_made: bool,
}

pub struct Volumes {
    all: Mutex<BTreeMap<String, Arc<Offered>>>,
    /// Where those that clients make are.
    folder: PathBuf,
}

/// Where a sandbox has a volume.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub name: String,
    pub path: String,
}

impl Volumes {
    pub fn new(offered: &[(String, Volume)], folder: PathBuf) -> thawbox::Result<Self> {
        let mut all = BTreeMap::new();
        let mut add = |name: &str, volume, is_made| {
            check_name(name)?;
            let clash = "another has that name, which a client may have made";
            let former = all.insert(name.to_owned(), Offered::new(volume, is_made)?);
            former.map_or(Ok(()), |_| Err(bad_name(name, clash)))
        };
        for path in fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            match path.file_name().and_then(|name| name.to_str()?.rsplit_once('.')) {
                Some((name, KEPT)) => add(name, open(&path)?, true)?,
                // A server was killed while it removed this.
                Some((_, DESTROYED)) => remove(&path)?,
                _ => {}
            }
        }
        offered.iter().try_for_each(|(name, volume)| add(name, volume.clone(), false))?;
        Ok(Self { all: all.into(), folder })
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.all).keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Offered>> {
        lock(&self.all).get(name).cloned().ok_or_else(|| {
            Failure::not_found(format!(
                "the server offers no volume {name:?}; make it, or have the operator add it with --volume"
            ))
        })
    }

    /// Makes an empty one, if `has_room` accepts the count of those that clients have made. It blocks.
    pub fn create(&self, name: &str, has_room: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        check_name(name)?;
        let (mut all, path) = (lock(&self.all), self.path_of(name, KEPT));
        if all.contains_key(name) {
            return Err(Failure::conflict(format!("there is a volume {name:?} already")));
        }
        has_room(all.values().filter(|it| it.is_made).count())?;
        // Sandboxes see the inner mode, and the outer keeps the host's other users out.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.and_then(|()| fs::create_dir(&path)).map_err(Error::file("make", &path))?;
        let offered = open(&path).and_then(|volume| Offered::new(volume, true));
        all.insert(name.into(), offered.inspect_err(|_| _ = fs::remove_dir(&path))?);
        Ok(())
    }

    /// Removes one that a client has made, with its files. It blocks.
    pub fn destroy(&self, name: &str) -> Result<()> {
        if !self.get(name)?.is_made {
            let message =
                format!("the volume {name:?} is the operator's, so no client can destroy it");
            return Err(Failure::new(StatusCode::FORBIDDEN, message));
        }
        let (path, doomed) = (self.path_of(name, KEPT), self.path_of(&random::name()?, DESTROYED));
        let mut all = lock(&self.all);
        fs::rename(&path, &doomed).map_err(Error::file("remove", &path))?;
        all.remove(name);
        drop(all);
        Ok(remove(&doomed)?)
    }

    /// `template`, with these volumes. One that a client has made takes its room from the server's
    /// total for disk.
    pub fn mount(
        &self,
        template: &Template,
        mounts: &[Mount],
        totals: &Totals,
    ) -> Result<Template> {
        let find = |mount: &Mount| {
            let offered = self.get(&mount.name)?;
            let (volume, settings) = (offered.volume.clone().at(&mount.path), template.settings());
            if !offered.is_made {
                return Ok(volume);
            }
            Ok(volume.limit(settings.disk_limit(settings.memory)).counted_in(&totals.group)?)
        };
        // To E2B's clients, "not found" would say that the sandbox or its template is gone.
        let volumes = mounts.iter().map(find).collect::<Result<Vec<_>>>();
        Ok(template.with_volumes(volumes.map_err(|it| Failure::invalid(it.message))?)?)
    }

    fn path_of(&self, name: &str, ending: &str) -> PathBuf {
        self.folder.join(format!("{name}.{ending}"))
    }
}

impl Offered {
    fn new(volume: Volume, is_made: bool) -> thawbox::Result<Arc<Self>> {
        let token = random::token().map_err(|it| Error::InvalidInput(it.message))?;
        Ok(Arc::new(Self { volume, token, is_made }))
    }
}

fn open(path: &Path) -> thawbox::Result<Volume> {
    Volume::open(path, "", VolumeMode::ReadWrite)
}

fn remove(path: &Path) -> thawbox::Result<()> {
    removal::remove_tree(path).map_err(Error::file("remove", path))
}

fn check_name(name: &str) -> thawbox::Result<()> {
    let advice = "use up to 64 letters, digits, dots, dashes and underscores";
    Store::check_name(name).map_err(|_| bad_name(name, advice))
}

fn bad_name(name: &str, why: &str) -> Error {
    Error::InvalidInput(format!("{name:?} cannot name a volume; {why}"))
}
