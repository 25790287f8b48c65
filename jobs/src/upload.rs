//! Copies into a sandbox as a stream, which follows the line of a job in the body of its request.
//!
//! Each copy is a line with its `archive`, and then a line for each `entry`. The line of a file is
//! followed at once by its content, as it is.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};
use thawbox::copy::{CopyIn, Source};
use thawbox::{Error, Result, Session, Transfer};

use crate::archive::place;
use crate::{Bytes, Item, to_line};

/// The `Content-Type` of such a body.
pub const TYPE: &str = "application/x-thawbox-upload";

/// Far more than two paths take, with every byte escaped.
const MAX_LINE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Line {
    Archive {
        to: Bytes,
        #[serde(default)]
        name: Bytes,
    },
    Entry(Item),
}

/// How many bytes [`write()`] writes. It reads no file.
pub fn len(copies: &CopyIn) -> io::Result<u64> {
    let mut len = 0;
    for source in copies.items() {
        len += head(source).len() as u64;
        for entry in source.entries() {
            let item = Item::of(entry)?;
            len += item.size.unwrap_or(0) + to_line(&Line::Entry(item)).len() as u64;
        }
    }
    Ok(len)
}

pub fn write(copies: &CopyIn, mut body: impl Write) -> io::Result<()> {
    for source in copies.items() {
        body.write_all(head(source).as_bytes())?;
        source.read(|entry, content| {
            let item = Item::of(entry)?;
            let size = item.size.unwrap_or(0);
            body.write_all(to_line(&Line::Entry(item)).as_bytes())?;
            match io::copy(&mut content.take(size), &mut body)? {
                copied if copied < size => Err(io::Error::other("it shrank during the copy")),
                _ => Ok(()),
            }
        })?;
    }
    body.flush()
}

/// Makes the copies that `body` holds.
pub(crate) fn put(mut body: impl BufRead, session: &mut Session, owner: (u32, u32)) -> Result<()> {
    let mut next = read_line(&mut body).map_err(Error::Archive)?;
    while let Some(line) = next.take() {
        let root = read_line(&mut body).map_err(Error::Archive)?;
        let (Line::Archive { to, name }, Some(Line::Entry(mut item))) = (line, root) else {
            return Err(Error::Archive(invalid("a copy must begin with `archive` and `entry`")));
        };
        let path = place(session, &to, &name, Some(&item))?;
        session.import(path, Transfer::default(), |archive| {
            loop {
                let content = (&*item.content).chain(&mut body);
                archive.append(&item.to_entry(owner), content)?;
                match read_line(&mut body)? {
                    Some(Line::Entry(entry)) => item = entry,
                    other => {
                        next = other;
                        return Ok(());
                    }
                }
            }
        })?;
    }
    Ok(())
}

fn head(source: &Source) -> String {
    let name = source.host().file_name().unwrap_or_default().into();
    to_line(&Line::Archive { to: source.guest().into(), name })
}

fn read_line(body: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    body.take(MAX_LINE).read_until(b'\n', &mut line)?;
    (!line.is_empty()).then(|| serde_json::from_slice(&line).map_err(invalid)).transpose()
}

fn invalid(reason: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the upload is not valid: {reason}"))
}
