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

/// One of version 4.
pub fn uuid() -> Result<String> {
    let hex = format!("{:032x}", u128::from_ne_bytes(bytes()?));
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]))
}

fn letters<const COUNT: usize>() -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    Ok(bytes::<COUNT>()?.iter().map(|&byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}

fn bytes<const COUNT: usize>() -> Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Failure::internal(format!("the host has no entropy: {cause}")))?;
    Ok(bytes)
}
