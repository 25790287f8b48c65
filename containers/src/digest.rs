//! Content digests, as `ALGORITHM:HEX`.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use serde::Deserialize;
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

use crate::{Error, Result};

/// Both parts are safe in a file's name and in a URL.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Digest {
    pub algorithm: String,
    pub hex: String,
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (algorithm, hex) = text.split_once(':').unwrap_or_default();
        let is_of = |text: &str, more: &str| {
            !text.is_empty()
                && text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it))
        };
        let is_hex = hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        let is_valid = match algorithm {
            "sha256" => is_hex && hex.len() == 64,
            "sha512" => is_hex && hex.len() == 128,
            _ => algorithm.split(['+', '.', '_', '-']).all(|it| is_of(it, "")) && is_of(hex, "=_-"),
        };
        let digest = is_valid.then(|| Self { algorithm: algorithm.into(), hex: hex.into() });
        digest.ok_or("a digest is not of the form sha256:HEX, with 64 digits")
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.algorithm, self.hex)
    }
}

/// Compares the bytes that it is given with a digest.
pub struct Check {
    expected: Digest,
    state: Box<dyn DynDigest>,
}

impl Check {
    pub fn new(expected: &Digest) -> Result<Self> {
        let state: Box<dyn DynDigest> = match &*expected.algorithm {
            "sha256" => Box::new(Sha256::default()),
            "sha512" => Box::new(Sha512::default()),
            other => return Err(Error::Unsupported(format!("{other} digests are not supported"))),
        };
        Ok(Self { expected: expected.clone(), state })
    }

    pub fn bytes(expected: &Digest, bytes: &[u8], what: &str) -> Result<()> {
        let mut check = Self::new(expected)?;
        check.update(bytes);
        check.finish(what)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.state.update(bytes);
    }

    pub fn finish(self, what: &str) -> Result<()> {
        let actual = hex(&self.state.finalize());
        (actual == self.expected.hex).then_some(()).ok_or_else(|| Error::Digest {
            what: what.into(),
            actual: format!("{}:{actual}", self.expected.algorithm),
            expected: self.expected.to_string(),
        })
    }
}

impl Write for Check {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&<Sha256 as sha2::Digest>::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
