//! Wildcards, by Docker's rules. Matching takes time in proportion to the text times the pattern.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

use thawbox::Result;

use crate::refusal;

#[derive(Clone, Debug)]
pub struct Pattern(Vec<Token>);

#[derive(Clone, Debug)]
enum Token {
    Letter(char),
    /// One letter that is in the ranges, or else one that is not.
    Class {
        ranges: Vec<RangeInclusive<char>>,
        is_negated: bool,
    },
    /// Any text without a slash.
    Name,
    Anything,
    /// `**/`: nothing, or any text that ends in a slash.
    Folders,
}

impl Pattern {
    pub fn has_wildcards(text: &str) -> bool {
        text.contains(['*', '?', '['])
    }

    /// `*`, `?`, `[a-z]` and `[^a-z]` stay within a name, and `**` does not.
    pub fn for_paths(text: &str) -> Result<Self> {
        let malformed = || refusal(format!("the pattern {text:?} is malformed"));
        let (mut letters, mut tokens) = (text.chars().peekable(), Vec::new());
        while let Some(letter) = letters.next() {
            tokens.push(match letter {
                '*' if letters.next_if_eq(&'*').is_none() => Token::Name,
                '*' if letters.next_if_eq(&'/').is_some() => Token::Folders,
                '*' => Token::Anything,
                '?' => Token::Class { ranges: vec!['/'..='/'], is_negated: true },
                '[' => class(&mut letters).ok_or_else(malformed)?,
                '\\' => Token::Letter(letters.next().ok_or_else(malformed)?),
                _ => Token::Letter(letter),
            });
        }
        Ok(Self(tokens))
    }

    /// As in `${NAME#PATTERN}`: only `*` and `?`, to which a slash is like any letter.
    pub fn for_values(text: &str) -> Self {
        let (mut letters, mut tokens) = (text.chars(), Vec::new());
        while let Some(letter) = letters.next() {
            tokens.push(match letter {
                '*' => Token::Anything,
                '?' => Token::Class { ranges: Vec::new(), is_negated: true },
                '\\' => Token::Letter(letters.next().unwrap_or(letter)),
                _ => Token::Letter(letter),
            });
        }
        Self(tokens)
    }

    /// One [for values](Self::for_values), for text that is read from its end.
    pub fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    /// What every match starts with.
    pub fn literal_start(&self) -> String {
        let letter = |token: &Token| if let Token::Letter(it) = token { Some(*it) } else { None };
        self.0.iter().map_while(letter).collect()
    }

    pub fn matches(&self, text: &str) -> bool {
        let text = Vec::from_iter(text.chars());
        self.matching_starts(&text).last() == Some(text.len())
    }

    /// The length of each start of `text` that matches, the shortest first.
    pub fn matching_starts(&self, text: &[char]) -> impl Iterator<Item = usize> + use<> {
        // Whether the tokens so far can take exactly so many letters.
        let mut reached = vec![false; text.len() + 1];
        reached[0] = true;
        for token in &self.0 {
            let (mut was_before, mut was_earlier, mut is_before) = (false, false, false);
            for (at, is_reached) in reached.iter_mut().enumerate() {
                let (was, last) = (*is_reached, at.checked_sub(1).map(|it| text[it]));
                *is_reached = match token {
                    Token::Letter(letter) => was_before && last == Some(*letter),
                    Token::Class { ranges, is_negated } => {
                        let is_in = |it| ranges.iter().any(|range| range.contains(&it));
                        was_before && last.is_some_and(|it| is_in(it) != *is_negated)
                    }
                    Token::Name => was || is_before && last != Some('/'),
                    Token::Anything => was || was_earlier,
                    Token::Folders => was || was_earlier && last == Some('/'),
                };
                (was_before, was_earlier, is_before) = (was, was_earlier || was, *is_reached);
            }
            if !was_earlier {
                break;
            }
        }
        reached.into_iter().enumerate().filter_map(|(len, is_reached)| is_reached.then_some(len))
    }
}

/// Reads what follows a `[`.
fn class(letters: &mut Peekable<Chars>) -> Option<Token> {
    let letter = |letters: &mut Peekable<Chars>| match letters.next()? {
        '\\' => letters.next(),
        ']' => None,
        letter => Some(letter),
    };
    let is_negated = letters.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    while ranges.is_empty() || letters.next_if_eq(&']').is_none() {
        let first = letter(letters)?;
        ranges.push(
            first..=if letters.next_if_eq(&'-').is_some() { letter(letters)? } else { first },
        );
    }
    ranges.extend(is_negated.then_some('/'..='/'));
    Some(Token::Class { ranges, is_negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rules as one would say them, at any cost.
    fn is_match(pattern: &[&str], text: &str) -> bool {
        let Some((first, rest)) = pattern.split_first() else { return text.is_empty() };
        (0..=text.len()).any(|len| {
            let taken = &text[..len];
            let fits = match *first {
                "*" => !taken.contains('/'),
                "**/" => taken.is_empty() || taken.ends_with('/'),
                "?" => len == 1 && taken != "/",
                "[a-b]" => taken == "a" || taken == "b",
                "[^a]" => len == 1 && taken != "a" && taken != "/",
                letter => taken == letter,
            };
            fits && is_match(rest, &text[len..])
        })
    }

    #[test]
    fn random_patterns_match_as_the_rules_say() {
        let (mut random, mut matched) = (fastrand::Rng::with_seed(1), 0);
        let parts = ["a", "b", "/", "*", "**/", "?", "[a-b]", "[^a]"];
        for _ in 0..20_000 {
            let pattern = Vec::from_iter((0..random.usize(..5)).map(|_| parts[random.usize(..8)]));
            if pattern.array_windows().any(|[a, b]| *a == "*" && b.starts_with('*')) {
                continue;
            }
            let text = (0..random.usize(..6)).map(|_| ['a', 'b', 'c', '/'][random.usize(..4)]);
            let text = String::from_iter(text);
            let found = Pattern::for_paths(&pattern.concat()).unwrap().matches(&text);
            assert_eq!(found, is_match(&pattern, &text), "{pattern:?} {text:?}");
            matched += usize::from(found);
        }
        assert!(matched > 1000);
    }

    #[test]
    fn a_malformed_pattern_is_refused() {
        for text in ["[", "[]", "[a", "[a-]", "a\\"] {
            assert!(Pattern::for_paths(text).is_err(), "{text}");
        }
        assert!(Pattern::for_paths(r"\[[[]").unwrap().matches("[["));
    }
}
