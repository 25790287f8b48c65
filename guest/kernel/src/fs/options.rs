//! Reading the text of `mount`'s options.

use crate::prelude::*;

/// The name and the value of each option, but for those that every file system takes and that change
/// nothing in RAM.
pub fn split(text: &[u8]) -> Result<Vec<(&str, &str)>> {
    const IDLE: [&str; 7] = ["", "rw", "sync", "async", "dirsync", "lazytime", "nolazytime"];
    let options = str::from_utf8(text).map_err(|_| EINVAL)?.split(',');
    let options = options.filter(|option| !IDLE.contains(option));
    Ok(options.map(|option| option.split_once('=').unwrap_or((option, ""))).collect())
}

/// Permissions, in octal.
pub fn mode(value: &str) -> Result<u32> {
    u32::from_str_radix(value, 8).map(|mode| mode & 0o7777).map_err(|_| EINVAL)
}

/// A number that may end with `k`, `m`, `g` and so on, for powers of 1024.
pub fn quantity(value: &str) -> Result<u64> {
    let last = value.bytes().last().map(|last| last.to_ascii_lowercase());
    let power = b"kmgtpe".iter().position(|&unit| Some(unit) == last).map_or(0, |index| index + 1);
    let number: u64 = value[..value.len() - power.min(1)].parse().map_err(|_| EINVAL)?;
    number.checked_mul(1 << (10 * power)).ok_or(EINVAL)
}
