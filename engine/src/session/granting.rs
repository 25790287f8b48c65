//! Giving a sandbox its tools.

use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use abi::message::Request;
use thawbox_image::host::{NSSWITCH_PATH, updated_nsswitch};

use super::OwnedSession;
use crate::tools::{Diversion, File};
use crate::{Error, Result, Tools, Transfer};

impl OwnedSession {
    /// See [`Sandbox::grant`](crate::Sandbox::grant).
    pub fn grant(&mut self, tools: &Tools) -> Result<()> {
        let mut grant = Arc::new(tools.grant());
        self.wire.pairs().set_grant(grant.clone());
        for port in grant.ports() {
            if !self.wire.pairs().ports.contains(&port) {
                self.wire.pairs().ports.push(port);
                self.ask("listen", |_| Ok(Request::Listen { port }))?;
            }
        }
        if let Some(Diversion { proxy, addresses, fallback_env }) = tools.diversion() {
            if self.divert(*proxy, addresses.clone())? {
                self.enable_dns()?;
            } else {
                grant = Arc::new(tools.overriding(fallback_env).grant());
                self.wire.pairs().set_grant(grant.clone());
            }
        } else if self.grant.as_ref().is_some_and(|former| former.diverts()) {
            self.divert(0, Vec::new())?;
        }
        grant.files().iter().try_for_each(|file| self.place(file))?;
        self.grant = Some(grant);
        Ok(())
    }

    fn place(&mut self, file: &File) -> Result<()> {
        let path = &file.path;
        // What the image has is left alone, but /dev is no part of it.
        if !path.starts_with("/dev") && self.try_stat(path, true)?.is_some() {
            return Ok(());
        }
        let promise = Request::Promise { path: path.as_os_str().as_bytes().into() };
        // A stored kernel may know of no promises.
        if file.is_on_demand && self.ask_if_known("promise", &promise)? {
            return Ok(());
        }
        self.import(path, Transfer::default(), |it| it.append(&file.entry(), file.content()))
    }

    /// Says whether the guest's kernel knows how.
    fn divert(&mut self, proxy: u16, addresses: Vec<(IpAddr, Option<u16>)>) -> Result<bool> {
        self.ask_if_known("divert", &Request::Divert { proxy, addresses })
    }

    /// A stored template may have been built when no DNS server could answer, and so ask none.
    fn enable_dns(&mut self) -> Result<()> {
        const MAX_SIZE: u64 = 4096;
        let outcome = self.read(NSSWITCH_PATH, MAX_SIZE).and_then(|present| {
            let Some(text) = updated_nsswitch(&present) else { return Ok(()) };
            self.write_from(NSSWITCH_PATH, (0, 0), text.len() as u64, text.as_bytes())
        });
        match outcome {
            // An image need not have the file, and a sandbox may have made it read-only.
            Err(Error::GuestFile { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Removes the files that a grant has put in, unless the guest has made them its own.
    pub fn remove_granted_files(&mut self) -> Result<()> {
        for File { path, .. } in self.grant.clone().iter().flat_map(|grant| grant.files()) {
            if self.try_stat(path, true)?.is_some_and(|entry| entry.modified == File::PLACED) {
                self.remove(path)?;
            }
        }
        Ok(())
    }
}
