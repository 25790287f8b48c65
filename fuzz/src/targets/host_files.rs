//! The image builder's readers of the host's files.
//!
//! | Record | Fields |
//! |---|---|
//! | `X` | An ELF file or a script |
//! | `C` | An `ld.so.cache` |
//! | `S` | A package's name, a line feed, and dpkg's `status` |
//! | `A` | A group of alternatives. Each `L` is a list of the files that it may choose from |

use std::io::Write;

use thawbox_image::host::fuzzing;

use crate::forge::elf::{self, EXECUTABLE, POSITION_INDEPENDENT};
use crate::records::{Fields, named, record, records, words};

/// Reads one input's first file, and says whether anything was found in it.
pub fn run(input: &[u8]) -> bool {
    let (records, text) = (records(input), String::from_utf8_lossy);
    let Some(&(letter, mut fields)) = records.first() else { return false };
    match letter {
        b'X' => {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(fields.rest()).unwrap();
            fuzzing::executable(file.path())
        }
        b'C' => fuzzing::loader_cache(fields.rest()),
        b'S' => {
            let package = text(fields.line());
            fuzzing::package_status(&text(fields.rest()), &package)
        }
        b'A' => {
            let lists = Vec::from_iter(named(&records, b'L').map(Fields::rest));
            fuzzing::package_files(&lists.concat(), &text(fields.rest()))
        }
        _ => false,
    }
}

/// A file of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let cache = [
        &b"glibc-ld.so.cache1.1"[..],
        &words(&[2, 15, 2, 0, 0, 0, 0]),
        &words(&[0x303, 101, 96, 0, 0, 0]),
        &words(&[0x303, 101, 96, 0, 2, 0]),
        b"/lib/libc.so.6\0",
    ];
    let installed = "Status: install ok installed\nArchitecture: amd64";
    let status = format!(
        "app:amd64\nPackage: app\n{installed}\nPre-Depends: awk\nDepends: gone | lib:any (>= 1)\n\n\
         Package: lib\nStatus: hold ok triggers-pending\nArchitecture: all\nDepends: app\n\n\
         Package: mawk\n{installed}\nProvides: awk (= 1), nawk\n"
    );
    let group =
        b"auto\n/bin/awk\nawk.1\n/man/awk.1\n\n/bin/mawk\n5\n/man/mawk.1\n/bin/gawk\n9\n\n\n";
    vec![
        record(b'X', &[&elf::file(EXECUTABLE, Some("/lib64/ld-linux-x86-64.so.2"))]),
        record(b'X', &[&elf::file(POSITION_INDEPENDENT, None)]),
        record(b'X', &[b"#!/usr/bin/env -S A=b node\n"]),
        record(b'C', &cache),
        record(b'S', &[status.as_bytes()]),
        [record(b'A', &[group]), record(b'L', &[b"/.\n/bin/mawk\n/man/mawk.1\n"])].concat(),
    ]
}
