//! Names and tokens that nobody can guess.

use crate::failure::{Failure, Result};

/// 100 bits, in lowercase letters and digits.
pub fn name() -> Result<String> {
    letters::<20>()
}

/// 200 bits.
pub fn token() -> Result<String> {
    letters::<40>()
}

fn letters<const COUNT: usize>() -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Failure::internal(format!("the host has no entropy: {cause}")))?;
    Ok(bytes.iter().map(|&byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
