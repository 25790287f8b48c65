//! The folders that the operator offers. A client knows them only by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use thawbox::{Error, Store, Template, Volume};

use crate::failure::{Failure, Result};
use crate::random;

pub struct Offered {
    pub volume: Volume,
    /// What opens its files, and nothing else.
    pub token: String,
}

pub struct Volumes(BTreeMap<String, Offered>);

/// Where a sandbox has a volume.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub name: String,
    pub path: String,
}

impl Volumes {
    pub fn new(volumes: &[(String, Volume)]) -> thawbox::Result<Self> {
        let mut all = BTreeMap::new();
        for (name, volume) in volumes {
            let refuse = |why| Error::InvalidInput(format!("{name:?} cannot name a volume; {why}"));
            Store::check_name(name).map_err(|_| {
                refuse("use up to 64 letters, digits, dots, dashes and underscores")
            })?;
            let token = random::token().map_err(|it| Error::InvalidInput(it.message))?;
            if all.insert(name.clone(), Offered { volume: volume.clone(), token }).is_some() {
                return Err(refuse("another has that name"));
            }
        }
        Ok(Self(all))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn get(&self, name: &str) -> Result<&Offered> {
        self.0.get(name).ok_or_else(|| {
            Failure::not_found(format!(
                "the server offers no volume {name:?}; its operator can add one with --volume"
            ))
        })
    }

    /// `template`, with these volumes.
    pub fn mount(&self, template: &Template, mounts: &[Mount]) -> Result<Template> {
        let find = |it: &Mount| Ok(self.get(&it.name)?.volume.clone().at(&it.path));
        // To E2B's clients, "not found" would say that the sandbox or its template is gone.
        let volumes = mounts.iter().map(find).collect::<Result<Vec<_>>>();
        Ok(template.with_volumes(volumes.map_err(|it| Failure::invalid(it.message))?)?)
    }
}
