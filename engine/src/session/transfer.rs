//! Copying files into a sandbox and out of it, as a stream of [`Entry`] values.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use abi::archive::{
    Attribute, MAX_ATTRIBUTES, MAX_ENTRY, Record, attribute_size, attributes_record,
};
use abi::message::{Failure, Request, StreamId};
use abi::packet::MAX_PAYLOAD;

use super::spawn::refusal;
use super::stream::{Inbound, Outbound};
use super::wire::{Event, Wire};
use super::{Command, Handle};
use crate::{Entry, EntryKind, Error, Result};
use thawbox_image::Attributes;
use thawbox_vm::Wait;

/// Takes an entry of an export, its extended attributes and its content.
pub(crate) type VisitAll<'a> = dyn FnMut(&Entry, &Attributes, &mut dyn Read) -> io::Result<()> + 'a;

/// Choices for [`Sandbox::import`](crate::Session::import) and
/// [`Sandbox::export`](crate::Session::export).
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    timeout: Option<Duration>,
    changes_only: bool,
    packs_holes: bool,
    since: Option<Instant>,
}

impl Default for Transfer {
    fn default() -> Self {
        let timeout = Some(Command::DEFAULT_TIMEOUT);
        Self { timeout, changes_only: false, packs_holes: false, since: None }
    }
}

impl Transfer {
    /// Limits the time of the whole copy, or lifts the limit. The default is five minutes.
    #[must_use]
    pub fn timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// Exports only what differs from the template, with [`EntryKind::Removed`] for what is gone.
    #[must_use]
    pub fn changes_only(self) -> Self {
        Self { changes_only: true, ..self }
    }

    /// Has an export of all changes [pack](abi::archive::PACKED) sparse files, for another guest.
    pub(super) fn packing_holes(self, packs_holes: bool) -> Self {
        Self { packs_holes, ..self }
    }

    /// Counts the time from `start`, for copies that share one limit.
    pub(crate) fn since(self, start: Instant) -> Self {
        Self { since: Some(start), ..self }
    }
}

/// A request with a stream. Reading and writing it run the guest.
pub(super) struct Copy<'a> {
    wire: &'a mut Wire,
    handle: &'a Handle,
    options: Transfer,
    started: Instant,
    request: u32,
    has_succeeded: bool,
    /// Set for a request that an older kernel may not know: whether this one has said so.
    is_unknown: Option<bool>,
    inbound: Option<Inbound>,
    outbound: Option<Outbound>,
    unread: VecDeque<u8>,
    /// The real reason for an I/O error that the caller's code was given.
    failure: Option<Error>,
}

impl<'a> Copy<'a> {
    pub fn new(wire: &'a mut Wire, handle: &'a Handle, options: Transfer) -> Self {
        Self {
            wire,
            handle,
            options,
            started: options.since.unwrap_or_else(Instant::now),
            request: 0,
            has_succeeded: false,
            is_unknown: None,
            inbound: None,
            outbound: None,
            unread: VecDeque::new(),
            failure: None,
        }
    }

    /// `request` is given the number of the stream that carries the archive.
    pub fn import(
        mut self,
        request: impl FnOnce(StreamId) -> Request,
        fill: impl FnOnce(&mut ArchiveWriter) -> io::Result<()>,
    ) -> Result<()> {
        let stream = self.outbound.insert(Outbound::new(self.wire)).id;
        self.request = self.wire.request(&request(stream))?;
        let filled = {
            let mut archive = ArchiveWriter(io::BufWriter::with_capacity(MAX_PAYLOAD, &mut self));
            fill(&mut archive).and_then(|()| archive.0.flush())
        };
        self.finish(filled)
    }

    pub fn export(mut self, path: Vec<u8>, visit: &mut VisitAll) -> Result<()> {
        let stream = self.inbound.insert(Inbound::new(self.wire)).id;
        self.request = self.wire.request(&match self.options {
            Transfer { packs_holes: true, .. } => Request::ExportPacked { stream },
            Transfer { changes_only, .. } => Request::Export { path, changes_only, stream },
        })?;
        let visited = (|| {
            while let Some((entry, attributes)) = self.read_entry()? {
                let mut content = Content { left: content_len(&entry), copy: &mut self };
                visit(&entry, &attributes, &mut content)?;
                io::copy(&mut content, &mut io::sink())?;
            }
            Ok(())
        })();
        self.finish(visited)
    }

    /// Calls `visit` with each entry of a listing, whose files have no content.
    pub fn list(
        mut self,
        path: Vec<u8>,
        follows: bool,
        depth: u32,
        mut visit: impl FnMut((Entry, Attributes)) -> io::Result<()>,
    ) -> Result<()> {
        let stream = self.inbound.insert(Inbound::new(self.wire)).id;
        self.request = self.wire.request(&Request::List { path, follows, depth, stream })?;
        let mut entries = std::iter::from_fn(|| self.read_entry().transpose());
        let visited = entries.try_for_each(|entry| visit(entry?));
        self.finish(visited)
    }

    /// All that the guest sends for a request, which may be up to `most` bytes.
    pub fn receive(
        mut self,
        request: impl FnOnce(StreamId) -> Request,
        most: usize,
    ) -> Result<Vec<u8>> {
        let stream = self.inbound.insert(Inbound::new(self.wire)).id;
        self.request = self.wire.request(&request(stream))?;
        let mut bytes = Vec::new();
        let received = (|| {
            while self.has_more()? {
                if bytes.len() + self.unread.len() > most {
                    return Err(self.fail(Error::protocol("sent an answer that is too long")));
                }
                Content { left: self.unread.len() as u64, copy: &mut self }
                    .read_to_end(&mut bytes)?;
            }
            Ok(())
        })();
        self.finish(received).and(Ok(bytes))
    }

    /// Makes a request that has no stream.
    pub fn ask(mut self, request: &Request) -> Result<()> {
        self.request = self.wire.request(request)?;
        self.finish(Ok(()))
    }

    /// The same for a request that a stored sandbox's kernel may not know. Says whether it does.
    pub fn ask_if_known(mut self, request: &Request) -> Result<bool> {
        (self.request, self.is_unknown) = (self.wire.request(request)?, Some(false));
        while !self.has_succeeded && self.is_unknown == Some(false) {
            self.step()?;
        }
        Ok(self.has_succeeded)
    }

    fn finish(mut self, callers_part: io::Result<()>) -> Result<()> {
        let close = if callers_part.is_ok() { Outbound::end } else { Outbound::abandon };
        self.outbound.iter_mut().for_each(|stream| close(stream, self.wire));
        self.inbound.iter_mut().for_each(|stream| stream.close(self.wire));
        self.failure.take().map_or(Ok(()), Err)?;
        callers_part.map_err(Error::Archive)?;
        while !self.has_succeeded {
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let check = self.handle.check();
        if self.handle.take_cancel() {
            return Err(Error::Cancelled);
        }
        if let Some(limit) = self.options.timeout.filter(|&limit| limit <= self.started.elapsed()) {
            return Err(Error::TimedOut(limit));
        }
        let until = self.options.timeout.and_then(|limit| self.started.checked_add(limit));
        self.wire.wait(Wait { until: until.into_iter().chain(check).min(), writable: &[] })?;
        while let Some((id, event)) = self.wire.event()? {
            let inbound = self.inbound.as_mut().filter(|stream| stream.is(id));
            let outbound = self.outbound.as_mut().filter(|stream| stream.id == id);
            match (event, inbound, outbound) {
                (Event::Data(bytes), Some(stream), _) => {
                    stream.accept(bytes.len())?;
                    self.unread.extend(&bytes);
                }
                (Event::End, Some(stream), _) => stream.ended(),
                (Event::Credit(len), _, Some(stream)) => stream.grant(len),
                (Event::Reset, _, Some(stream)) => stream.reset(),
                (Event::Reply(Err(Failure::UnknownRequest)), ..)
                    if id == self.request && self.is_unknown.is_some() =>
                {
                    self.is_unknown = Some(true);
                }
                (Event::Reply(reply), ..) if id == self.request => {
                    reply.map_err(refusal)?;
                    self.has_succeeded = true;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Keeps the first real error, and gives the caller's code one that it can pass on.
    fn fail(&mut self, error: Error) -> io::Error {
        io::Error::other(self.failure.get_or_insert(error).to_string())
    }

    fn advance(&mut self) -> io::Result<()> {
        let stepped = self.failure.take().map_or_else(|| self.step(), Err);
        stepped.map_err(|error| self.fail(error))
    }

    /// Whether there are bytes to read. At the end there are none, and the guest has replied.
    fn has_more(&mut self) -> io::Result<bool> {
        while self.unread.is_empty() && !self.has_succeeded {
            self.advance()?;
        }
        Ok(!self.unread.is_empty())
    }

    fn read_entry(&mut self) -> io::Result<Option<(Entry, Attributes)>> {
        if !self.has_more()? {
            return Ok(None);
        }
        let (mut record, mut attributes) = (self.read_record()?, Some(Vec::<Attribute>::new()));
        if let (Record::Attributes, body) = &record {
            (attributes, record) = (abi::message::decode(body), self.read_record()?);
        }
        let entry =
            abi::message::decode(&record.1).filter(|it| record.0 == Record::Entry && is_safe(it));
        let (entry, attributes) = entry.zip(attributes).ok_or_else(|| self.fail_as_malformed())?;
        Ok(Some((entry, Attributes::from_iter(attributes))))
    }

    fn read_record(&mut self) -> io::Result<(Record, Vec<u8>)> {
        let mut head = [0; 4];
        Content { copy: self, left: 4 }.read_exact(&mut head)?;
        let (record, len) = Record::announced_by(head).ok_or_else(|| self.fail_as_malformed())?;
        let mut body = vec![0; len];
        Content { copy: self, left: len as u64 }.read_exact(&mut body)?;
        Ok((record, body))
    }

    fn fail_as_malformed(&mut self) -> io::Error {
        self.fail(Error::protocol("sent a malformed archive"))
    }
}

impl Write for Copy<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let sent = self.outbound.as_mut().map_or(0, |stream| stream.send(self.wire, bytes));
            if sent > 0 || bytes.is_empty() {
                return Ok(sent);
            }
            if self.has_succeeded {
                return Err(self.fail(Error::protocol("took only part of an archive")));
            }
            self.advance()?;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The next bytes of an export, all of which the guest has promised.
struct Content<'a, 'b> {
    copy: &'a mut Copy<'b>,
    left: u64,
}

impl Read for Content<'_, '_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.min(into.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        if !self.copy.has_more()? {
            return Err(self.copy.fail(Error::protocol("cut an archive short")));
        }
        let len = self.copy.unread.read(&mut into[..wanted])?;
        self.copy.inbound.iter_mut().for_each(|stream| stream.release(self.copy.wire, len));
        self.left -= len as u64;
        Ok(len)
    }
}

fn content_len(entry: &Entry) -> u64 {
    if let EntryKind::File { size } = entry.kind { size } else { 0 }
}

/// Whether an entry's paths stay below the root, as far as their text goes.
pub(crate) fn is_safe(entry: &Entry) -> bool {
    let is_below = |path: &[u8]| {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        path.is_empty() || path.split(|&byte| byte == b'/').all(is_name)
    };
    is_below(&entry.path)
        && match &entry.kind {
            EntryKind::HardLink { target } => is_below(target),
            EntryKind::Symlink { target } => !target.contains(&0),
            _ => true,
        }
}

/// Takes the entries of an [import](crate::Session::import).
pub struct ArchiveWriter<'a>(io::BufWriter<&'a mut dyn Write>);

impl ArchiveWriter<'_> {
    /// Gives the next entry extended attributes, if the guest [takes](crate::Session::takes_attributes) them.
    pub(crate) fn append_attributes(&mut self, attributes: &Attributes) -> io::Result<()> {
        let attributes = Vec::from_iter(attributes.clone());
        if attributes.iter().map(|(name, value)| attribute_size(name, value)).sum::<usize>()
            > MAX_ATTRIBUTES
        {
            return Err(io::Error::other("its extended attributes take more than 128 KiB"));
        }
        self.0.write_all(&attributes_record(&attributes))
    }

    /// Adds an entry. The first is the root, with an empty path, and a folder comes before what it
    /// holds. For a file, exactly its size is read from `content`; for anything else, nothing.
    pub fn append(&mut self, entry: &Entry, content: impl Read) -> io::Result<()> {
        let (record, len) = (entry.to_record(), content_len(entry));
        let path = || String::from_utf8_lossy(&entry.path);
        if !is_safe(entry) || record.len() > MAX_ENTRY {
            let what = format!("{:?} is not a plain relative path", path());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, what));
        }
        self.0.write_all(&record)?;
        if io::copy(&mut content.take(len), &mut self.0)? < len {
            let what = format!("{:?} shrank while it was being copied", path());
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, what));
        }
        Ok(())
    }
}
