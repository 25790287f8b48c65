//! Patterns for what a copy leaves out.

use glob::{MatchOptions, Pattern};

use crate::{Error, Result};

/// Shell patterns, read as in `.gitignore`: one without a slash matches a name at any depth, and one
/// with a slash matches a path from the top of the copy. A folder takes its content with it.
#[derive(Clone, Debug, Default)]
pub struct Exclude(Vec<Pattern>);

impl Exclude {
    /// Checks and compiles the patterns.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let compile = |text: &str| {
            let trimmed = text.trim_end_matches('/');
            if trimmed.is_empty() {
                return Err(Error::InvalidInput(format!(
                    "{text:?} is not a pattern: it names nothing"
                )));
            }
            let pattern = match trimmed.contains('/') {
                true => Pattern::new(trimmed.trim_start_matches("./").trim_start_matches('/')),
                false => Pattern::new(&format!("**/{trimmed}")),
            };
            pattern.map_err(|error| {
                Error::InvalidInput(format!("{text:?} is not a pattern: {}", error.msg))
            })
        };
        patterns.into_iter().map(|text| compile(text.as_ref())).collect::<Result<_>>().map(Self)
    }

    /// Whether `path`, which is relative to the top of the copy, or a folder above it is left out.
    pub fn covers(&self, path: &[u8]) -> bool {
        if self.0.is_empty() || path.is_empty() {
            return false;
        }
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path = String::from_utf8_lossy(path);
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.any(|end| self.0.iter().any(|pattern| pattern.matches_with(&path[..end], options)))
    }
}
