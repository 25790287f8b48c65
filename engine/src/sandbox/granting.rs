//! Giving a sandbox its tools.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use abi::message::Request;

use super::Sandbox;
use crate::{Entry, EntryKind, Error, Result, Tools, Transfer};

/// The time of a file that a grant has put in, which any change to it replaces.
const PLACED: i64 = 1;

impl Sandbox {
    /// Lets the guest call `tools`, in place of any that it had. Their caps per run start at zero.
    ///
    /// The tools stay on the host: a [snapshot](Self::snapshot) or a [fork](Self::fork) has none.
    /// Those of a [shared](Self::share) sandbox are granted before it is shared.
    pub fn grant(&mut self, tools: &Tools) -> Result<()> {
        if self.wire.link.is_view() {
            return Err(Error::InvalidInput("grant tools before the sandbox is shared".into()));
        }
        let grant = Arc::new(tools.grant());
        self.wire.pairs().set_grant(grant.clone());
        for port in grant.ports() {
            if !self.wire.pairs().ports.contains(&port) {
                self.wire.pairs().ports.push(port);
                self.ask("listen", |_| Ok(Request::Listen { port }))?;
            }
        }
        for (path, content) in grant.files() {
            // What the image has is left alone, but /dev is no part of it.
            if path.starts_with("/dev") || self.find(path)?.is_none() {
                let kind = EntryKind::File { size: content.len() as u64 };
                let file =
                    Entry { path: vec![], kind, mode: 0o644, uid: 0, gid: 0, modified: PLACED };
                self.import(path, Transfer::default(), |it| it.append(&file, &content[..]))?;
            }
        }
        self.grant = Some(grant);
        Ok(())
    }

    /// Removes the files that a grant has put in, unless the guest has made them its own.
    pub(crate) fn remove_granted_files(&mut self) -> Result<()> {
        for (path, _) in self.grant.clone().iter().flat_map(|grant| grant.files()) {
            if self.find(path)?.is_some_and(|entry| entry.modified == PLACED) {
                self.remove(path)?;
            }
        }
        Ok(())
    }

    fn find(&mut self, path: &Path) -> Result<Option<Entry>> {
        match self.stat(path, true) {
            Err(Error::GuestFile { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }
}
