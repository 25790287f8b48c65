//! The extended attributes that follow an inode. None is shared between inodes.
//!
//! After a header, each has the length of its name, a number in place of the name's prefix, the
//! length of its value, the rest of the name, the value, and zeros up to a multiple of four bytes.

use crate::Attributes;

const HEADER: usize = 12;
const WORD: usize = 4;
/// As much as the guest lets a file have.
const MAX_SIZE: usize = 128 << 10;
const PREFIXES: [(u8, &[u8]); 5] = [
    (1, b"user."),
    (2, b"system.posix_acl_access"),
    (3, b"system.posix_acl_default"),
    (4, b"trusted."),
    (6, b"security."),
];

/// Their bytes, or why an image cannot hold them.
pub fn encode(attributes: &Attributes) -> Result<Vec<u8>, &'static str> {
    let mut bytes = vec![0; if attributes.is_empty() { 0 } else { HEADER }];
    for (name, value) in attributes {
        let split = PREFIXES.iter().find_map(|&(index, it)| Some((index, name.strip_prefix(it)?)));
        let is_sound = |(_, rest): &(u8, &[u8])| {
            rest.is_empty() == name.starts_with(b"system.")
                && !rest.contains(&0)
                && name.len() < 256
        };
        let (index, rest) = split.filter(is_sound).ok_or("an extended attribute has a bad name")?;
        let len =
            u16::try_from(value.len()).map_err(|_| "an extended attribute has 64 KiB or more")?;
        bytes.extend([&[rest.len() as u8, index][..], &len.to_le_bytes(), rest, value].concat());
        bytes.resize(bytes.len().next_multiple_of(WORD), 0);
    }
    (bytes.len() <= MAX_SIZE)
        .then_some(bytes)
        .ok_or("its extended attributes take more than 128 KiB")
}

pub fn decode(bytes: &[u8]) -> Option<Attributes> {
    let (header, mut rest) = bytes.split_at_checked(HEADER)?;
    let mut attributes = Attributes::new();
    while let &[name_len, index, low, high, ref body @ ..] = rest {
        let (_, prefix) = PREFIXES.iter().find(|it| it.0 == index)?;
        let (name, after) = body.split_at_checked(name_len.into())?;
        let value = after.get(..u16::from_le_bytes([low, high]).into())?;
        attributes.insert([prefix, name].concat(), value.to_vec());
        rest = body.get((name.len() + value.len()).next_multiple_of(WORD)..)?;
    }
    (header == [0; HEADER]).then_some(attributes)
}

/// What an inode says for this many bytes of attributes.
pub fn count_for(len: usize) -> u16 {
    len.checked_sub(HEADER).map_or(0, |rest| (rest / WORD + 1) as u16)
}

/// The reverse.
pub fn len_for(count: u16) -> usize {
    count.checked_sub(1).map_or(0, |words| HEADER + WORD * usize::from(words))
}
