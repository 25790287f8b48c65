//! A file that a set of tools puts in its guests.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use crate::{Entry, EntryKind};

type Content = LazyLock<Vec<u8>, Box<dyn FnOnce() -> Vec<u8> + Send>>;

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    /// It goes to a guest only when a program there asks for it.
    pub is_on_demand: bool,
    content: Arc<Content>,
}

impl File {
    /// Its time in the guest, which any change to it replaces.
    pub const PLACED: i64 = 1;

    pub fn new(path: PathBuf, make: impl FnOnce() -> Vec<u8> + Send + 'static) -> Self {
        Self { path, is_on_demand: false, content: Arc::new(LazyLock::new(Box::new(make))) }
    }

    pub fn on_demand(self) -> Self {
        Self { is_on_demand: true, ..self }
    }

    pub fn content(&self) -> &[u8] {
        &self.content
    }

    /// For an archive whose root is its path.
    pub fn entry(&self) -> Entry {
        let kind = EntryKind::File { size: self.content.len() as u64 };
        Entry { path: vec![], kind, mode: 0o644, uid: 0, gid: 0, modified: Self::PLACED }
    }

    /// That archive.
    pub fn archive(&self) -> Vec<u8> {
        [&self.entry().to_record(), self.content()].concat()
    }
}
