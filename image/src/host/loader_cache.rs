//! glibc's `/etc/ld.so.cache`, which maps library names to paths.
//!
//! The host's tells where its libraries are. The image gets one too: without it the loader tries
//! some twenty paths for each library, and never looks in folders such as `/usr/local/lib`.

use std::cmp::Reverse;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const PATH: &str = "/etc/ld.so.cache";
/// Enough for some ten thousand libraries.
pub const MAX_SIZE: usize = 1 << 20;

const MAGIC: [u8; 20] = *b"glibc-ld.so.cache1.1";
const LITTLE_ENDIAN: u32 = 2;
const X86_64_LIBRARY: u32 = 0x303;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 20],
    count: U32,
    strings_len: U32,
    flags: U32,
    unused: [u8; 16],
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    flags: U32,
    /// Like `path`, an offset from the start of the header.
    name: U32,
    path: U32,
    unused: U32,
    cpu_features: U64,
}

/// Library names and their paths, in the order that the loader's binary search expects.
#[derive(Debug, Default, PartialEq)]
pub struct LoaderCache(Vec<(OsString, PathBuf)>);

impl LoaderCache {
    /// The host's cache. It is empty where there is none, as with musl.
    pub fn of_host() -> Self {
        std::fs::read(PATH).ok().and_then(|bytes| Self::decode(&bytes)).unwrap_or_default()
    }

    pub fn paths_of<'a>(&'a self, name: &'a OsStr) -> impl Iterator<Item = &'a Path> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, path)| path.as_path())
    }

    pub fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        self.0.retain(|(_, path)| keep(path));
    }

    /// Adds the libraries of `other` whose names this lacks.
    pub fn extend(&mut self, mut other: Self) {
        other.0.retain(|(name, _)| self.paths_of(name).next().is_none());
        self.0.append(&mut other.0);
        self.0.sort_by_cached_key(|(name, _)| Reverse(rank(name)));
    }

    /// Keeps the libraries that run on any x86-64 CPU, since an image may move to another host.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        // Before glibc 2.32, a table in an older format comes first.
        let bytes = &bytes[bytes.windows(MAGIC.len()).position(|window| window == MAGIC)?..];
        let (header, mut rest) = Header::read_from_prefix(bytes).ok()?;
        let string = |offset: U32| {
            let text = CStr::from_bytes_until_nul(bytes.get(offset.get() as usize..)?).ok()?;
            Some(OsStr::from_bytes(text.to_bytes()))
        };
        let mut libraries = Vec::new();
        for _ in 0..header.count.get() {
            let record;
            (record, rest) = Record::read_from_prefix(rest).ok()?;
            if record.flags == X86_64_LIBRARY && record.cpu_features == 0 {
                libraries.push((string(record.name)?.into(), string(record.path)?.into()));
            }
        }
        Some(Self(libraries))
    }

    pub fn encode(&self) -> Vec<u8> {
        let strings_start = size_of::<Header>() + self.0.len() * size_of::<Record>();
        let mut strings = Vec::new();
        let mut intern = |text: &OsStr| {
            let offset = U32::new((strings_start + strings.len()) as u32);
            strings.extend(text.as_bytes().iter().chain(&[0]));
            offset
        };
        let records = Vec::from_iter(self.0.iter().map(|(name, path)| Record {
            flags: X86_64_LIBRARY.into(),
            name: intern(name),
            path: intern(path.as_os_str()),
            ..Record::default()
        }));
        let header = Header {
            magic: MAGIC,
            count: (records.len() as u32).into(),
            strings_len: (strings.len() as u32).into(),
            flags: LITTLE_ENDIAN.into(),
            ..Header::default()
        };
        [header.as_bytes(), records.as_bytes(), &strings].concat()
    }
}

/// The loader compares runs of digits as numbers, which rank above every other byte.
fn rank(name: &OsStr) -> Vec<(bool, u64)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let digit = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    Vec::from_iter(runs.map(|run| match run[0].is_ascii_digit() {
        true => (true, run.iter().fold(0, digit)),
        false => (false, run[0].into()),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_gives_the_order_of_ldconfig() {
        let host = LoaderCache::of_host();
        assert!(host.0.len() > 10);
        let half = |parity| {
            let is_in = |(name, _): &&(OsString, _)| name.len() % 2 == parity;
            LoaderCache(host.0.iter().filter(is_in).cloned().collect())
        };
        let mut merged = half(0);
        merged.extend(half(1));
        merged.extend(half(0));
        assert_eq!(merged, host);
    }

    #[test]
    fn reads_what_it_wrote_and_refuses_every_truncation() {
        let names = ["libz.so.1", "libc.so.6"];
        let cache =
            LoaderCache(names.map(|name| (name.into(), Path::new("/lib").join(name))).into());
        let bytes = cache.encode();
        assert!((0..bytes.len()).all(|len| LoaderCache::decode(&bytes[..len]).is_none()));
        assert_eq!(
            LoaderCache::decode(&[b"ld.so-1.7.0\0\0\0\0\0", &bytes[..]].concat()),
            Some(cache)
        );
    }
}
