//! Short programs such as models write, on which no snapshot is tuned.
//!
//! They are model-written, as is the other half, in `guest/runtimes/typical`. Each prints the same in
//! every run, and touches only its working directory.

use std::collections::BTreeSet;

use thawbox::Runtime;

use crate::Work;

/// One program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// A few words that tell it from the others.
    pub name: &'static str,
    /// Its code.
    pub source: &'static str,
}

/// What a program is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// For `python3 -c`.
    Python,
    /// For `node -e`.
    Node,
    /// For `sh -c`.
    Shell,
}

impl Language {
    /// That of a template's runtime, or without one the shell's.
    pub fn of(runtime: Runtime) -> Self {
        match runtime {
            Runtime::Python => Self::Python,
            Runtime::Node => Self::Node,
            _ => Self::Shell,
        }
    }

    /// The programs that are kept for measuring.
    pub fn held_out(self) -> Vec<Program> {
        Program::parse(match self {
            Self::Python => include_str!("../programs/python.txt"),
            Self::Node => include_str!("../programs/node.txt"),
            Self::Shell => include_str!("../programs/shell.txt"),
        })
    }

    /// The host's program that runs such code, and the option that takes it.
    pub fn interpreter(self) -> [&'static str; 2] {
        match self {
            Self::Python => ["python3", "-c"],
            Self::Node => ["node", "-e"],
            Self::Shell => ["sh", "-c"],
        }
    }

    /// What a sandbox is given to run `source`.
    pub fn work(self, source: &str) -> Work {
        match self {
            Self::Python | Self::Node => Work::Code(source.into()),
            Self::Shell => Work::Command(["sh", "-c", source].map(String::from).into()),
        }
    }
}

impl Program {
    /// The programs in a text, each of which begins with a line `=== NAME`.
    pub fn parse(text: &'static str) -> Vec<Self> {
        let programs = text.strip_prefix("=== ").into_iter().flat_map(|it| it.split("\n=== "));
        let parts = programs.filter_map(|program| program.split_once('\n'));
        parts.map(|(name, source)| Self { name, source }).collect()
    }
}

/// The modules that some Python programs import.
pub fn imports(programs: &[Program]) -> Vec<String> {
    let lines = programs.iter().flat_map(|program| program.source.lines());
    let named = lines.filter_map(|line| match line.trim_start().split_once(' ')? {
        ("import", modules) => Some(modules),
        ("from", rest) => Some(rest.split_once(" import ")?.0),
        _ => None,
    });
    let modules = named.flat_map(|it| it.split(',')).filter_map(|it| it.split_whitespace().next());
    // `strptime` imports its module at the first call.
    let parses_times = programs.iter().any(|program| program.source.contains("strptime("));
    let modules = BTreeSet::from_iter(modules.chain(parses_times.then_some("_strptime")));
    modules.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_gives_its_programs_and_they_their_modules() {
        let programs = Program::parse(
            "=== one\nimport re, os.path as p\n\nif a === b: pass\n\
             === two\ndef f():\n    from datetime import date, datetime\ndatetime.strptime(a, b)\n",
        );
        assert_eq!(Vec::from_iter(programs.iter().map(|it| it.name)), ["one", "two"]);
        assert_eq!(programs[0].source, "import re, os.path as p\n\nif a === b: pass");
        assert_eq!(imports(&programs), ["_strptime", "datetime", "os.path", "re"]);
    }
}
