//! The documents of the OCI image specification, with only the fields that Thawbox reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

#[derive(Deserialize)]
pub struct Index {
    /// Docker writes null for an image that it saves by its id.
    pub manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: Option<String>,
}

#[derive(Deserialize)]
pub struct ImageConfiguration {
    pub os: String,
    pub architecture: String,
    pub config: Option<Config>,
    pub rootfs: RootFs,
}

/// What an image says of its commands.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
#[expect(missing_docs, reason = "each field is the Dockerfile instruction of its name")]
pub struct Config {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub shell: Option<Vec<String>>,
    pub on_build: Option<Vec<String>>,
}

impl Config {
    /// The names and values in `env`.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let variables = self.env.iter().flatten().filter_map(|it| it.split_once('='));
        let variables = variables.filter(|(name, _)| !name.is_empty());
        variables.map(|(name, value)| (name.into(), value.into()))
    }

    /// Replaces `env`.
    pub fn set_variables<'a>(&mut self, all: impl IntoIterator<Item = (&'a String, &'a String)>) {
        self.env = Some(all.into_iter().map(|(name, value)| format!("{name}={value}")).collect());
    }
}

#[derive(Deserialize)]
pub struct RootFs {
    /// Of each layer's tar, once it is decompressed.
    pub diff_ids: Vec<Digest>,
}
