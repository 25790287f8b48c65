//! The `#!` line of a script.

use crate::prelude::*;
use crate::vfs::Inode;

/// How much of the line counts, as in Linux.
const MAX_LINE: usize = 256;

/// What the line asks for.
#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    pub interpreter: Vec<u8>,
    /// Everything after the interpreter is one argument.
    pub argument: Option<Vec<u8>>,
}

/// The line, if the file is a script.
pub fn first_line(inode: &Inode) -> Result<Option<Line>> {
    parse(&inode.content().ok_or(EACCES)?.read_vec(0, MAX_LINE))
}

fn parse(head: &[u8]) -> Result<Option<Line>> {
    let Some(rest) = head.strip_prefix(b"#!") else { return Ok(None) };
    let end = rest.iter().position(|&byte| byte == b'\n' || byte == 0);
    let line = trim(&rest[..end.unwrap_or(rest.len())]);
    let gap = line.iter().position(is_blank);
    let is_cut_short = gap.is_none() && end.is_none() && head.len() == MAX_LINE;
    ensure(!line.is_empty() && !is_cut_short, ENOEXEC)?;
    let argument = gap.map(|gap| trim(&line[gap..]).to_vec());
    Ok(Some(Line { interpreter: line[..gap.unwrap_or(line.len())].to_vec(), argument }))
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1);
    &text[text.iter().position(|byte| !is_blank(byte)).unwrap_or(0)..end]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_an_interpreter_and_at_most_one_argument() {
        let line = |interpreter: &str, argument: Option<&str>| {
            Ok(Some(Line { interpreter: interpreter.into(), argument: argument.map(Into::into) }))
        };
        assert_eq!(parse(b"#!/bin/sh"), line("/bin/sh", None));
        assert_eq!(parse(b"#! /usr/bin/env\t-S a b \nrest"), line("/usr/bin/env", Some("-S a b")));
        assert_eq!(parse(b"#!/bin/sh\r\n"), line("/bin/sh\r", None));
        assert_eq!(parse(b"#!  \n/bin/sh"), Err(ENOEXEC));
        assert_eq!(parse(&[&b"#!"[..], &[b'x'; MAX_LINE - 2]].concat()), Err(ENOEXEC));
        assert_eq!(parse(b"\x7fELF"), Ok(None));
    }
}
