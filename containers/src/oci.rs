//! The documents of the OCI image specification, with only the fields that Thawbox reads.

use std::collections::BTreeMap;

use serde::Deserialize;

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

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct RootFs {
    /// Of each layer's tar, once it is decompressed.
    pub diff_ids: Vec<Digest>,
}
