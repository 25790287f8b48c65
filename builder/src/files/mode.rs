//! `--chmod`.

use std::str::FromStr;

use serde::Serialize;
use thawbox::image::{Kind, Node};
use thawbox::{Error, Result};

use crate::refusal;

/// Permissions as `chmod` takes them: `644`, or `u+x,go=rX`.
#[derive(Clone, Debug, Serialize)]
pub struct Mode(Vec<Change>);

#[derive(Clone, Debug, Serialize)]
struct Change {
    clears: u16,
    bits: u16,
    /// What `X` adds to those, for a folder or a program.
    search_bits: u16,
    removes: bool,
}

impl Mode {
    pub(crate) fn apply(&self, node: &mut Node) {
        if matches!(node.kind, Kind::Symlink(_)) {
            return;
        }
        for change in &self.0 {
            let is_searched = node.is_folder() || node.metadata.mode & 0o111 != 0;
            let bits = change.bits | if is_searched { change.search_bits } else { 0 };
            let kept = node.metadata.mode & !change.clears;
            node.metadata.mode = if change.removes { kept & !bits } else { kept | bits };
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let changes = match u16::from_str_radix(text, 8) {
            Ok(bits @ ..=0o7777) => {
                Some(vec![Change { clears: 0o7777, bits, search_bits: 0, removes: false }])
            }
            _ => text.split(',').map(clause).collect::<Option<Vec<_>>>().map(|it| it.concat()),
        };
        changes.map(Self).ok_or_else(|| refusal(format!("{text:?} is no mode; write 755 or u+x")))
    }
}

fn clause(text: &str) -> Option<Vec<Change>> {
    const OPERATORS: [char; 3] = ['+', '-', '='];
    let sum = |letters: &str, table: &[(char, u16)]| {
        let bits = |letter| table.iter().find(|it| it.0 == letter).map(|it| it.1);
        letters.chars().try_fold(0, |sum, letter| Some(sum | bits(letter)?))
    };
    let (who, actions) = text.split_at(text.find(OPERATORS)?);
    let who = if who.is_empty() { "a" } else { who };
    let who = sum(who, &[('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', 0o7777)])?;
    let table = [('r', 0o444), ('w', 0o222), ('x', 0o111), ('X', 0), ('s', 0o6000), ('t', 0o1000)];
    let change = |(operator, letters): (&str, &str)| {
        Some(Change {
            clears: if operator == "=" { who } else { 0 },
            bits: who & sum(letters, &table)?,
            search_bits: if letters.contains('X') { who & 0o111 } else { 0 },
            removes: operator == "-",
        })
    };
    actions.matches(OPERATORS).zip(actions.split(OPERATORS).skip(1)).map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_are_those_of_chmod() {
        for (text, of_file, of_folder) in [
            ("0750", 0o750, 0o750),
            ("+x", 0o755, 0o755),
            ("u=rwX,go=", 0o600, 0o700),
            ("g+ws-r,o-rx", 0o2620, 0o2730),
        ] {
            let mut nodes = [Node::file(""), Node::folder()];
            nodes.iter_mut().for_each(|node| text.parse::<Mode>().unwrap().apply(node));
            assert_eq!(nodes.map(|it| it.metadata.mode), [of_file, of_folder], "{text}");
        }
        for text in ["", "8", "17777", "u", "z+x", "u+z", "u+x,"] {
            assert!(text.parse::<Mode>().is_err(), "{text}");
        }
    }
}
