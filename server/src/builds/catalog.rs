//! The builds that have succeeded, and their tags.
//!
//! Each is a template in the node's store under its id, with a record. Of the builds of one name
//! that have a tag, the one that got it last counts. So a tag is moved by writing one record, and a
//! crash leaves it on one build or the other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use thawbox::Store;

use crate::failure::{Failure, Result};
use crate::lasting::RecordStore;
use crate::lock;

pub const DEFAULT_TAG: &str = "default";
const MAX_TAGS: usize = 100;

/// It is stored, so a new field must be one that can be left out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Built {
    pub id: String,
    /// Its template's name, which is that template's id too.
    pub name: String,
    /// Each with the time at which it was given.
    pub tags: BTreeMap<String, SystemTime>,
    pub created: SystemTime,
    pub finished: Option<SystemTime>,
    pub memory: u64,
    pub disk: u64,
    pub cpus: Option<u32>,
}

pub struct Catalog {
    records: RecordStore<Built>,
    /// What the records say, by id. It is never held while the disk is waited for.
    known: Mutex<BTreeMap<String, Built>>,
    writing: Mutex<()>,
}

/// `NAME[:TAG]`.
pub fn split_tag(text: &str) -> (&str, Option<&str>) {
    text.split_once(':').map_or((text, None), |(name, tag)| (name, Some(tag)))
}

fn check_tag(tag: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    ((1..=128).contains(&tag.len()) && tag.bytes().all(is_plain)).then_some(()).ok_or_else(|| {
        Failure::invalid(format!(
            "{tag:?} is no tag; use up to 128 letters, digits, `.`, `_` and `-`"
        ))
    })
}

impl Built {
    pub fn add_tags(&mut self, tags: &[String], time: SystemTime) -> Result<()> {
        tags.iter().try_for_each(|tag| check_tag(tag))?;
        if self.tags.len() + tags.len() > MAX_TAGS {
            return Err(Failure::invalid(format!("a build can have at most {MAX_TAGS} tags")));
        }
        self.tags.extend(tags.iter().map(|tag| (tag.clone(), time)));
        Ok(())
    }
}

impl Catalog {
    pub fn open(folder: PathBuf, main: &Store) -> thawbox::Result<Self> {
        let records = RecordStore::<Built>::open(folder, main)?;
        let known = records.all()?.into_iter().map(|it| (it.id.clone(), it));
        Ok(Self { known: Mutex::new(known.collect()), records, writing: Mutex::default() })
    }

    pub fn store(&self) -> &Store {
        &self.records.store
    }

    pub fn all(&self) -> Vec<Built> {
        lock(&self.known).values().cloned().collect()
    }

    pub fn builds_of(&self, name: &str) -> Vec<Built> {
        lock(&self.known).values().filter(|it| it.name == name).cloned().collect()
    }

    /// The name of the template that the store knows by `id`, if that is a build.
    pub fn name_of(&self, id: &str) -> Option<String> {
        lock(&self.known).get(id).map(|it| it.name.clone())
    }

    /// The build that `NAME[:TAG]` or `NAME:BUILD` means. It is `None` if no template has that name.
    pub fn find(&self, text: &str) -> Result<Option<Built>> {
        let (name, tag) = split_tag(text);
        let (builds, tag) = (self.builds_of(name), tag.unwrap_or(DEFAULT_TAG));
        let with = |tag| {
            builds.iter().filter_map(|it| Some((it.tags.get(tag)?, it))).max_by_key(|it| it.0)
        };
        let found = with(tag).or_else(|| with(DEFAULT_TAG).filter(|_| tag == "latest"));
        match found.map(|(_, built)| built).or(builds.iter().find(|it| it.id == tag)) {
            None if !builds.is_empty() => {
                let tags = Vec::from_iter(builds.iter().flat_map(|it| it.tags.keys()).take(10));
                Err(Failure::not_found(format!("{name:?} has no tag {tag:?}; it has {tags:?}")))
            }
            found => Ok(found.cloned()),
        }
    }

    /// Records a template that is in the store, if it is still wanted.
    pub fn add(&self, built: Built, is_wanted: impl FnOnce() -> bool) -> thawbox::Result<()> {
        let _writing = lock(&self.writing);
        if is_wanted() { self.write(built) } else { Err(thawbox::Error::Cancelled) }
    }

    /// Returns the ids of the builds that are removed for having no tag left.
    pub fn retag(
        &self,
        name: &str,
        change: impl FnMut(&mut Built),
    ) -> thawbox::Result<Vec<String>> {
        let _writing = lock(&self.writing);
        let mut builds = self.builds_of(name);
        builds.iter_mut().for_each(change);
        let mut newest = BTreeMap::new();
        for (tag, &time) in builds.iter().flat_map(|it| &it.tags) {
            newest.entry(tag.clone()).and_modify(|it| *it = time.max(*it)).or_insert(time);
        }
        builds.iter_mut().for_each(|it| it.tags.retain(|tag, time| newest[tag] == *time));
        // The build that gains a tag is written before the one that loses it.
        builds.sort_by_key(|it| std::cmp::Reverse(it.tags.values().max().copied()));
        let mut removed = Vec::new();
        for built in builds {
            if built.tags.is_empty() {
                self.records.remove(&built.id)?;
                lock(&self.known).remove(&built.id);
                removed.push(built.id);
            } else if lock(&self.known).get(&built.id) != Some(&built) {
                self.write(built)?;
            }
        }
        Ok(removed)
    }

    fn write(&self, built: Built) -> thawbox::Result<()> {
        self.records.write(&built.id, &built)?;
        lock(&self.known).insert(built.id.clone(), built);
        Ok(())
    }
}
