//! Finds out what a program needs by reading it. Unlike `ldd`, this runs none of its code.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, ReadRef};

/// What a file is to `execve`.
pub enum Executable {
    /// An x86-64 program or shared library.
    Native(Linkage),
    /// An ELF file for another CPU, or a damaged one.
    Foreign,
    /// A script, with the words after its `#!`.
    Script(Vec<OsString>),
    Other,
}

impl Executable {
    /// Whether it is meant to be run: a script, or a program and not a library.
    pub fn is_command(&self) -> bool {
        match self {
            Self::Native(linkage) => linkage.loader.is_some() || linkage.needed.is_empty(),
            Self::Script(_) => true,
            Self::Foreign | Self::Other => false,
        }
    }
}

/// What the dynamic loader reads in an ELF file.
#[derive(Default)]
pub struct Linkage {
    pub loader: Option<PathBuf>,
    pub needed: Vec<OsString>,
    /// Folders to search for its libraries and for theirs.
    pub rpath: Option<OsString>,
    /// Folders to search for its own libraries. It overrides `rpath`.
    pub runpath: Option<OsString>,
}

pub fn inspect(path: &Path) -> io::Result<Executable> {
    let file = File::open(path)?;
    // Linux reads no more of a script's first line than this.
    let mut start = Vec::with_capacity(256);
    (&file).take(256).read_to_end(&mut start)?;
    Ok(if start.starts_with(&elf::ELFMAG) {
        linkage(&ReadCache::new(file)).map_or(Executable::Foreign, Executable::Native)
    } else if let Some(rest) = start.strip_prefix(b"#!") {
        let line = rest.split(|&byte| byte == b'\n' || byte == 0).next().unwrap_or(rest);
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        Executable::Script(words.map(|word| OsStr::from_bytes(word).to_owned()).collect())
    } else {
        Executable::Other
    })
}

/// Goes by the program headers, as the loader does: sections may have been stripped.
fn linkage(data: &ReadCache<File>) -> Option<Linkage> {
    let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    if header.e_machine(endian) != elf::EM_X86_64 {
        return None;
    }
    let segments = header.program_headers(endian, data).ok()?;
    // Linux takes the first of one kind and the loader the last of the other. Each that is read is
    // kept, so reading them all would take memory by the square of the file's size.
    let loader = segments.iter().find_map(|it| it.interpreter(endian, data).transpose());
    let dynamic = segments.iter().rev().find_map(|it| it.dynamic(endian, data).transpose());
    let loader = loader.transpose().ok()?.map(|path| OsStr::from_bytes(path).into());
    let dynamic = dynamic.transpose().ok()?.unwrap_or_default();
    let mut linkage = Linkage { loader, ..Linkage::default() };

    let values = |tag| {
        let entries = dynamic.iter().take_while(|entry| entry.d_tag(endian) != elf::DT_NULL);
        entries.filter(move |entry| entry.d_tag(endian) == tag).map(|entry| entry.d_val(endian))
    };
    let Some(address) = values(elf::DT_STRTAB).next() else { return Some(linkage) };
    let table =
        segments.iter().filter(|s| s.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(endian))?;
            (within < segment.p_filesz(endian))
                .then_some(segment.p_offset(endian).checked_add(within)?)
        })?;
    let len = data.len().ok()?;
    let string = |offset: u64| {
        let bytes = data.read_bytes_at_until(table.checked_add(offset)?..len, 0).ok()?;
        Some(OsStr::from_bytes(bytes).to_owned())
    };
    linkage.needed = values(elf::DT_NEEDED).map(string).collect::<Option<_>>()?;
    linkage.rpath = values(elf::DT_RPATH).find_map(string);
    linkage.runpath = values(elf::DT_RUNPATH).find_map(string);
    Some(linkage)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn inspect_bytes(bytes: &[u8]) -> Executable {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        inspect(file.path()).unwrap()
    }

    #[test]
    fn a_nul_ends_a_scripts_line() {
        let script = inspect_bytes(b"#!/bin/sh\0 -e\n");
        assert!(matches!(script, Executable::Script(words) if words == ["/bin/sh"]));
    }

    #[test]
    fn only_the_first_loader_is_read() {
        let identity = [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 62 << 16];
        let two_segments = [0, 64, 0, 56 << 48, 2];
        let loader_at = |offset| [3, offset, 0, 0, 3, 3, 1];
        let words = [&identity[..], &two_segments, &loader_at(176), &loader_at(1 << 40)].concat();
        let bytes = words.into_iter().flat_map(u64::to_le_bytes).chain(*b"/a\0");
        let Executable::Native(linkage) = inspect_bytes(&Vec::from_iter(bytes)) else { panic!() };
        assert_eq!(linkage.loader, Some("/a".into()));
    }
}
