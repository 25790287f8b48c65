//! Content digests, as `ALGORITHM:HEX`.

use std::io::{self, Write};

use oci_spec::image::{Digest, DigestAlgorithm};
use sha2::{Digest as _, Sha256, Sha512};

use crate::{Error, Result};

/// Compares the bytes that it is given with a digest.
pub struct Check {
    expected: Digest,
    state: State,
}

enum State {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Check {
    pub fn new(expected: &Digest) -> Result<Self> {
        let state = match expected.algorithm() {
            DigestAlgorithm::Sha256 => State::Sha256(Sha256::new()),
            DigestAlgorithm::Sha512 => State::Sha512(Sha512::new()),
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
        match &mut self.state {
            State::Sha256(state) => state.update(bytes),
            State::Sha512(state) => state.update(bytes),
        }
    }

    pub fn finish(self, what: &str) -> Result<()> {
        let actual = match self.state {
            State::Sha256(state) => hex(&state.finalize()),
            State::Sha512(state) => hex(&state.finalize()),
        };
        (actual == self.expected.digest()).then_some(()).ok_or_else(|| Error::Digest {
            what: what.into(),
            actual: format!("{}:{actual}", self.expected.algorithm()),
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
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
