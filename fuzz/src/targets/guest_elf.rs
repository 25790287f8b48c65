//! The guest kernel's loader: ELF files, their dynamic loaders, and scripts.
//!
//! Each record of the input is a file, whatever its letter. The first is executed.

use crate::forge::elf::{self, EXECUTABLE, POSITION_INDEPENDENT};
use crate::records::{record, records};

const MAX_FILES: usize = 8;

/// Loads one input, and says whether it would start.
pub fn run(input: &[u8]) -> bool {
    let files = records(input).into_iter().take(MAX_FILES).map(|(_, fields)| fields.rest());
    kernel::load_program(&Vec::from_iter(files))
}

/// Static and dynamic programs, at fixed addresses and not, and a script of a script.
pub fn seeds() -> Vec<Vec<u8>> {
    let program = |kind, loader| record(b'F', &[&elf::file(kind, loader)]);
    let script = |line: &str| record(b'F', &[line.as_bytes()]);
    vec![
        program(EXECUTABLE, None),
        program(POSITION_INDEPENDENT, None),
        [program(EXECUTABLE, Some("/1")), program(POSITION_INDEPENDENT, None)].concat(),
        [program(POSITION_INDEPENDENT, Some("/1")), program(EXECUTABLE, None)].concat(),
        [script("#! /1 -a b\n"), script("#!/2"), program(EXECUTABLE, None)].concat(),
    ]
}
