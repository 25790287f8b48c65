//! A file's metadata: texts that clients give it, which are its extended attributes in `user.e2b.`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use axum::http::HeaderMap;
use thawbox::image::Attributes;
use thawbox::{Error, Session};

use crate::failure::{Failure, Result};

const PREFIX: &str = "user.e2b.";
const HEADER_PREFIX: &str = "x-metadata-";

/// Linux's limit on an attribute's name, and E2B's on all the names and values of a file.
const MAX_NAME: usize = 255;
const MAX_TOTAL: usize = 4096;

/// Of two headers with one name, the first counts.
pub fn from_headers(headers: &HeaderMap) -> Result<Attributes> {
    let mut attributes = Attributes::new();
    for (name, value) in headers {
        let Some(key) = name.as_str().strip_prefix(HEADER_PREFIX) else { continue };
        let is_printable = value.as_bytes().iter().all(|byte| (b' '..=b'~').contains(byte));
        let most = MAX_NAME - PREFIX.len();
        if !(1..=most).contains(&key.len()) || !is_printable {
            return Err(Failure::invalid(format!(
                "the metadata {key:?} needs a key of 1 to {most} bytes, and a value of printable ASCII"
            )));
        }
        attributes.entry(format!("{PREFIX}{key}").into()).or_insert(value.as_bytes().into());
    }
    let total: usize = attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
    (total <= MAX_TOTAL).then_some(attributes).ok_or_else(|| {
        Failure::invalid(format!(
            "a file's metadata can take {MAX_TOTAL} bytes, and this has {total}"
        ))
    })
}

pub fn from_attributes(attributes: &Attributes) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let own = |(name, value): (&Vec<u8>, &Vec<u8>)| {
        Some((text(name.strip_prefix(PREFIX.as_bytes())?), text(value)))
    };
    attributes.iter().filter_map(own).collect()
}

/// Refuses metadata that the sandbox could not keep, before any file is written.
pub fn check(view: &mut Session, attributes: &Attributes) -> Result<()> {
    if attributes.is_empty() || view.knows_attributes()? { Ok(()) } else { Err(too_old()) }
}

/// Makes `attributes` all the metadata of a file that has just been written.
pub fn replace(view: &mut Session, path: &Path, attributes: &Attributes) -> Result<()> {
    match view.replace_attributes(path, PREFIX.as_bytes(), attributes) {
        Ok(false) if !attributes.is_empty() => Err(too_old()),
        // A program has taken the file already.
        Err(Error::GuestFile { cause, .. })
            if cause.kind() == ErrorKind::NotFound && attributes.is_empty() =>
        {
            Ok(())
        }
        Err(Error::GuestFile { path, cause }) if cause.kind() == ErrorKind::Unsupported => Err(
            Failure::unsupported("metadata in a volume", &format!("{path} was written without it")),
        ),
        outcome => Ok(outcome.map(drop)?),
    }
}

fn too_old() -> Failure {
    Failure::unsupported("metadata in a sandbox that release 0.1.0 has stored", "start a new one")
}
