//! An instruction's `--NAME=VALUE` flags, and the `NAME=VALUE` fields of a mount.

use thawbox::Result;

use super::words::Lexer;
use crate::refusal;

pub struct Flags<'a> {
    all: &'a [(String, Option<String>)],
    lexer: &'a Lexer<'a>,
}

impl<'a> Flags<'a> {
    /// Refuses any but the `known`. A message writes `prefix` before a name.
    pub fn new(
        all: &'a [(String, Option<String>)],
        lexer: &'a Lexer,
        (prefix, known): (&str, &[&str]),
    ) -> Result<Self> {
        match all.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(refusal(format!("{prefix}{name} is not supported"))),
            None => Ok(Self { all, lexer }),
        }
    }

    /// Each value of the flag, as it is written.
    pub fn written(&self, name: &'a str) -> impl Iterator<Item = Result<&'a str>> {
        let given = self.all.iter().filter(move |it| it.0 == name);
        given.map(move |it| it.1.as_deref().ok_or_else(|| refusal(format!("{name} needs =VALUE"))))
    }

    /// The last value of a flag that has these names.
    pub fn text(&self, names: &[&'a str]) -> Result<Option<String>> {
        let last = names.iter().flat_map(|name| self.written(name)).last();
        last.map(|text| self.lexer.word(text?)).transpose()
    }

    pub fn switch(&self, name: &'a str) -> Result<Option<bool>> {
        let Some((_, value)) = self.all.iter().rfind(|it| it.0 == name) else { return Ok(None) };
        let value = self.lexer.word(value.as_deref().unwrap_or("true"))?.to_lowercase();
        value.parse().map(Some).map_err(|_| refusal(format!("{name} must be true or false")))
    }

    pub fn number(&self, name: &'a str, radix: u32) -> Result<Option<u32>> {
        let parse = |text: String| {
            u32::from_str_radix(&text, radix)
                .map_err(|_| refusal(format!("{name} must be a number, and is {text:?}")))
        };
        self.text(&[name])?.map(parse).transpose()
    }

    /// Refuses a value that is not among the `supported`.
    pub fn choice(&self, name: &'a str, supported: &[&str]) -> Result<Option<String>> {
        match self.text(&[name])? {
            Some(value) if !supported.contains(&value.as_str()) => Err(refusal(format!(
                "{name}={value} is not supported; it can be {}",
                supported.join(" or ")
            ))),
            value => Ok(value),
        }
    }
}
