//! Quotes, escapes and variables, by Docker's rules. They are a small part of a shell's.

use std::cell::Cell;
use std::iter::Peekable;
use std::str::Chars;

use thawbox::Result;

use crate::pattern::Pattern;
use crate::{Variables, refusal};

/// The longest variable that Linux passes to a program.
const MAX_VALUE: usize = 128 << 10;
const MAX_DEPTH: usize = 32;
/// The most comparisons of a letter that one pattern may take.
const MAX_WORK: usize = 1 << 24;

pub struct Lexer<'a> {
    escape: char,
    variables: &'a Variables,
    /// A variable has been asked for that is not set.
    pub has_missed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Word,
    /// Quotes are like any letter.
    Document,
    /// Escapes stay, for the pattern's own reader.
    Pattern,
}

struct Reader<'a> {
    lexer: &'a Lexer<'a>,
    letters: Peekable<Chars<'a>>,
    depth: usize,
}

/// Cuts `text` at the white space that is neither quoted nor escaped. Both stay in the words.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_gap = |letter: char| {
        let was_plain = !std::mem::take(&mut is_escaped);
        match quote {
            _ if !was_plain => {}
            Some(open) if letter == open => quote = None,
            None | Some('"') if letter == escape => is_escaped = true,
            None if letter == '"' || letter == '\'' => quote = Some(letter),
            None => return letter.is_whitespace(),
            Some(_) => {}
        }
        false
    };
    text.split(is_gap).filter(|word| !word.is_empty()).collect()
}

impl<'a> Lexer<'a> {
    pub fn new(escape: char, variables: &'a Variables) -> Self {
        Self { escape, variables, has_missed: false.into() }
    }

    /// `text` with its variables' values, and without its quotes and escapes.
    pub fn word(&self, text: &str) -> Result<String> {
        self.read(text, Manner::Word)
    }

    /// The same for the body of a here-document, whose quotes stay.
    pub fn document(&self, text: &str) -> Result<String> {
        self.read(text, Manner::Document)
    }

    fn read(&self, text: &str, manner: Manner) -> Result<String> {
        let mut reader = Reader { lexer: self, letters: text.chars().peekable(), depth: 0 };
        let most = text.len().max(MAX_VALUE);
        reader
            .until(None, manner, most)
            .map_err(|reason| refusal(format!("{reason} in {text:.200}")))
    }

    fn value(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name).map(String::as_str);
        self.has_missed.update(|has| has || value.is_none());
        value
    }
}

impl Reader<'_> {
    /// Reads up to `end`, or else all, to make at most `most` bytes.
    fn until(&mut self, end: Option<char>, manner: Manner, most: usize) -> Result<String, String> {
        let escape = if manner == Manner::Document { '\\' } else { self.lexer.escape };
        let (mut text, mut quote) = (String::new(), None);
        loop {
            match (self.letters.next(), quote) {
                (next, None) if next == end => return Ok(text),
                (None, _) => return Err(format!("a {} is missing", quote.or(end).unwrap_or('}'))),
                (next, Some(_)) if next == quote => quote = None,
                (Some(letter), Some('\'')) => text.push(letter),
                (Some('$'), _) => text += &self.variable(manner)?,
                (Some(letter), Some(_)) if letter == escape => {
                    let escaped = self.letters.next_if(|it| ['"', '$', escape].contains(it));
                    text.push(escaped.unwrap_or(letter));
                }
                (Some(letter), None) if letter == escape => {
                    text.extend((manner == Manner::Pattern).then_some('\\'));
                    text.extend(self.letters.next());
                }
                (next @ Some('"' | '\''), None) if manner != Manner::Document => quote = next,
                (Some(letter), _) => text.push(letter),
            }
            if text.len() > most {
                return Err(format!("variables make more than {most} bytes"));
            }
        }
    }

    /// Reads what follows a `$`.
    fn variable(&mut self, manner: Manner) -> Result<String, String> {
        let is_braced = self.letters.next_if_eq(&'{').is_some();
        let name = self.name();
        if name.is_empty() {
            return if is_braced {
                Err("a name is missing after ${".into())
            } else {
                Ok("$".into())
            };
        }
        let value = self.lexer.value(&name);
        if !is_braced || self.letters.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default().into());
        }
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err("variables are nested too deeply".into());
        }
        let modified = self.modify(&name, value, manner);
        self.depth -= 1;
        modified
    }

    fn name(&mut self) -> String {
        let is_part: fn(&char) -> bool = match self.letters.peek() {
            Some(first) if "@*#?-$!".contains(*first) => {
                return self.letters.next().into_iter().collect();
            }
            Some(first) if first.is_ascii_digit() => char::is_ascii_digit,
            _ => |it| it.is_alphanumeric() || *it == '_',
        };
        std::iter::from_fn(|| self.letters.next_if(is_part)).collect()
    }

    /// Reads what follows the name in `${NAME...}`.
    fn modify(
        &mut self,
        name: &str,
        value: Option<&str>,
        manner: Manner,
    ) -> Result<String, String> {
        let has_colon = self.letters.next_if_eq(&':').is_some();
        let operator = self.letters.next().ok_or("a } is missing")?;
        if "-+?".contains(operator) {
            let word = self.until(Some('}'), manner, MAX_VALUE)?;
            return match (operator, value.filter(|it| !has_colon || !it.is_empty())) {
                ('+', Some(_)) | ('-', None) => Ok(word),
                ('?', None) if word.is_empty() => Err(format!("{name} needs a value")),
                ('?', None) => Err(format!("{name}: {word}")),
                (_, value) => Ok(value.unwrap_or_default().into()),
            };
        } else if has_colon || !"#%/".contains(operator) {
            return Err(format!("{operator:?} cannot follow ${{{name}"));
        }

        let is_double = self.letters.next_if_eq(&operator).is_some();
        let end = if operator == '/' { '/' } else { '}' };
        let text = self.until(Some(end), Manner::Pattern, MAX_VALUE)?;
        let mut value = Vec::from_iter(value.unwrap_or_default().chars());
        let tries = if operator == '/' { value.len() } else { 1 };
        if (text.len() + 1) * value.len() * tries > MAX_WORK {
            return Err(format!("{name} is too long for a pattern"));
        }
        let pattern = Pattern::for_values(&text);
        let taken = |pattern: &Pattern, value: &[char]| {
            let mut lengths = pattern.matching_starts(value);
            if is_double { lengths.last() } else { lengths.next() }.unwrap_or(0)
        };
        match operator {
            '#' => Ok(value[taken(&pattern, &value)..].iter().collect()),
            '%' => {
                value.reverse();
                Ok(value[taken(&pattern.reversed(), &value)..].iter().rev().collect())
            }
            _ => {
                let with = self.until(Some('}'), manner, MAX_VALUE)?;
                replace(&value, &pattern, &with, if is_double { usize::MAX } else { 1 })
            }
        }
    }
}

/// Replaces the first `count` matches, each as long as it can be.
fn replace(
    mut rest: &[char],
    pattern: &Pattern,
    with: &str,
    mut count: usize,
) -> Result<String, String> {
    let mut text = String::new();
    while let Some(&first) = rest.first() {
        let len = pattern.matching_starts(rest).last().filter(|&len| len > 0 && count > 0);
        match len {
            Some(_) => (text, count) = (text + with, count - 1),
            None => text.push(first),
        }
        rest = &rest[len.unwrap_or(1)..];
        if text.len() > MAX_VALUE {
            return Err(format!("variables make more than {MAX_VALUE} bytes"));
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn variables() -> Variables {
        [("A", "ab.ab/c"), ("B", "a b"), ("E", "")].map(|(a, b)| (a.into(), b.into())).into()
    }

    #[test]
    fn words_are_read_as_docker_reads_them() {
        let variables = variables();
        let lexer = Lexer::new('\\', &variables);
        for (text, word) in [
            (r#"'$A' "$B" \$A"#, "$A a b $A"),
            (r#""\a\"\$" \a"#, r#"\a"$ a"#),
            ("$ $. a$ $1x $$", "$ $. a$ x "),
            ("${U:-${E:-x}}${E-y}${E:+z}${E+w}", "xw"),
            ("${A#*b} ${A##*b} ${A%b*} ${A%%b*}", ".ab/c /c ab.a a"),
            (r"${A/ab/-} ${A//a?/} ${A/\//$B}", "-.ab/c ./c ab.aba bc"),
        ] {
            assert_eq!(lexer.word(text).unwrap(), word, "{text}");
        }
        let deep = "${A:-".repeat(100_000);
        for text in ["'", "\"a", "${", "${}", "${A", "${A:1}", "${A^}", "${U?}", "${E:?no}", &deep]
        {
            assert!(lexer.word(text).is_err(), "{text}");
        }
        assert_eq!(lexer.document("'$B' \"\\$B").unwrap(), "'a b' \"$B");
        assert_eq!(Lexer::new('`', &variables).word(r"c:\$E`$A").unwrap(), r"c:\$A");
        assert_eq!(split(r#" a="b c"  d\ e 'f\' g"#, '\\'), [r#"a="b c""#, r"d\ e", r"'f\'", "g"]);
    }

    /// Bash is the oracle. It is given only the words that this test makes, as values to assign.
    #[test]
    fn random_words_expand_as_in_a_shell() {
        fn word(random: &mut fastrand::Rng, depth: u32) -> String {
            let part = |_| {
                let mut pick = |all: &[&str]| all[random.usize(..all.len())].to_owned();
                let name = pick(&["A", "B", "E", "U"]);
                let pattern = pick(&["a", "b", "?", "*"]) + &pick(&["", "b", "*", "."]);
                match pick(&["plain", "name", "default", "trim", "replace"]).as_str() {
                    "name" => pick(&["${N}", "$N.", "\"$N\"", "'$N'", "\\$N"]).replace('N', &name),
                    "default" if depth > 0 => {
                        let operator = pick(&["-", ":-", "+", ":+"]);
                        format!("${{{name}{operator}{}}}", word(random, depth - 1))
                    }
                    "trim" => format!("${{{name}{}{pattern}}}", pick(&["#", "##", "%", "%%"])),
                    "replace" => format!("${{A{}{pattern}/x}}", pick(&["/", "//"])),
                    _ => pick(&["x", "/", "'a \"'", "\"\\a '\"", "\\ ", "\\\\"]),
                }
            };
            (0..3).map(part).collect()
        }
        let (mut random, variables) = (fastrand::Rng::with_seed(3), variables());
        let words = Vec::from_iter((0..600).map(|_| word(&mut random, 2)));
        let script = String::from_iter(words.iter().map(|it| format!("w={it}; echo \"$w\"\n")));
        let bash = Command::new("bash").env_clear().envs(&variables).args(["-c", &script]).output();
        let expected = String::from_utf8(bash.unwrap().stdout).unwrap();
        assert_eq!(expected.lines().count(), words.len());
        for (word, expected) in words.iter().zip(expected.lines()) {
            assert_eq!(Lexer::new('\\', &variables).word(word).unwrap(), expected, "{word}");
        }
    }
}
