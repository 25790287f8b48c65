//! Reads the events of a streamed run. The server is trusted no more than a guest.

use std::io::{self, BufRead, BufReader, Read};

use thawbox::copy::Visit;
use thawbox::{Error, Result, printable};
use thawbox_jobs::{Bytes, Event};

/// More than a result with all the output that it can hold, each byte escaped and in Base64.
const MAX_LINE: u64 = 1 << 30;

pub struct Events<R> {
    lines: BufReader<R>,
    ahead: Option<Event>,
    /// What is left of the last `Data`.
    data: io::Cursor<Vec<u8>>,
}

impl<R: Read> Events<R> {
    pub fn new(body: R) -> Self {
        Self { lines: BufReader::new(body), ahead: None, data: io::Cursor::default() }
    }

    /// The result is the last event, so the end of the stream is an error.
    pub fn next(&mut self) -> io::Result<Event> {
        if let Some(event) = self.ahead.take() {
            return Ok(event);
        }
        let mut line = Vec::new();
        // An empty line keeps the connection alive.
        while line.trim_ascii().is_empty() {
            line.clear();
            (&mut self.lines).take(MAX_LINE).read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                return Err(io::Error::other("its answer was cut short"));
            }
        }
        Ok(serde_json::from_slice(&line)?)
    }

    pub fn peek(&mut self) -> io::Result<&Event> {
        let event = self.next()?;
        Ok(self.ahead.insert(event))
    }

    pub fn put_back(&mut self, event: Event) {
        self.ahead = Some(event);
    }

    /// Does what `Session::export` does, with the next copy. It is read to its end in any case.
    pub fn export(&mut self, visit: &mut Visit) -> Result<()> {
        let mut visited = Ok(());
        loop {
            match self.next().map_err(Error::Archive)? {
                Event::Entry(item) if visited.is_ok() => {
                    self.data = io::Cursor::default();
                    let mut content = Content { events: self, left: item.size.unwrap_or(0) };
                    visited = visit(&item.to_entry((0, 0)), &mut content);
                }
                Event::Entry(_) | Event::Data(_) => {}
                Event::Copied(Some(reason)) => {
                    break visited.and(Err(io::Error::other(printable(reason))));
                }
                Event::Copied(None) => break visited,
                other => {
                    self.put_back(other);
                    break Err(io::Error::other("the sandbox did not get that far"));
                }
            }
        }
        .map_err(Error::Archive)
    }
}

/// A file's content, all of which has been promised.
struct Content<'a, R> {
    events: &'a mut Events<R>,
    left: u64,
}

impl<R: Read> Read for Content<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.left > 0 && !into.is_empty() {
            if let len @ 1.. = (&mut self.events.data).take(self.left).read(into)? {
                self.left -= len as u64;
                return Ok(len);
            }
            match self.events.next()? {
                Event::Data(Bytes(data)) => self.events.data = io::Cursor::new(data.into()),
                other => {
                    self.events.put_back(other);
                    return Err(io::Error::other("a file was cut short"));
                }
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use thawbox::copy::CopyOut;

    use super::*;

    #[test]
    fn a_server_can_neither_leave_the_target_nor_pass_off_half_a_file() {
        let root = r#"{"entry": {"path": "", "kind": "folder", "mode": 493}}"#;
        for (path, data, reason) in [("../b", "12", "leads out"), ("b", "1", "cut short")] {
            let file = format!(
                r#"{{"entry": {{"path": "{path}", "kind": "file", "mode": 420, "size": 2}}}}"#
            );
            let stream =
                format!("{root}\n\n{file}\n{{\"data\": \"{data}\"}}\n{{\"copied\": null}}\n");
            let (folder, mut events) =
                (tempfile::tempdir().unwrap(), Events::new(stream.as_bytes()));
            let copy = CopyOut::new("a", folder.path().join("a"));
            let error = copy.apply_from(|_, visit| events.export(visit)).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
            assert!(!folder.path().join("a").join(path).exists());
        }
    }
}
