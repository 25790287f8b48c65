//! Cuts a Dockerfile into its instructions, each with its here-documents.
//!
//! The parser's library would do this too, but it finds a here-document only at the start of a
//! command, and it leaves a command's continuations and comments in its text.

use super::words::{self, Lexer};
use crate::Variables;

/// One instruction's text, on one line.
pub struct Line {
    /// Where it starts, from 1.
    pub number: usize,
    pub text: String,
    pub documents: Vec<Document>,
}

#[derive(Clone, Debug)]
pub struct Document {
    /// As it is written in the instruction, such as `<<-"EOF"`.
    pub marker: String,
    pub name: String,
    /// Its lines as they are written.
    pub body: String,
}

/// What is wrong, and on which line.
pub type Fault = (usize, String);

impl Document {
    fn starting(word: &str) -> Option<Self> {
        let rest = word.trim_start_matches(|it: char| it.is_ascii_digit()).strip_prefix("<<")?;
        let rest = rest.strip_prefix('-').unwrap_or(rest).trim_start();
        // A shell's word also ends at an operator, as in `<<EOF>file`.
        let quoted = |quote| Some(rest.strip_prefix(quote)?.find(quote)? + 2);
        let from = quoted('"').or(quoted('\'')).unwrap_or(0);
        let name =
            rest[from..].find([';', '>', '|', '&', ')']).map_or(rest, |at| &rest[..from + at]);
        let name = Lexer::new('\\', &Variables::new()).word(name).ok()?;
        let is_name = !name.is_empty() && !rest.starts_with('<');
        is_name.then(|| Self { marker: word.into(), name, body: String::new() })
    }

    fn strips_tabs(&self) -> bool {
        self.marker.contains("<<-")
    }

    pub fn is_quoted(&self) -> bool {
        self.marker.contains(['"', '\''])
    }

    pub fn content(&self) -> String {
        let strip =
            |line| if self.strips_tabs() { str::trim_start_matches(line, '\t') } else { line };
        self.body.split_inclusive('\n').map(strip).collect()
    }
}

pub fn split(text: &str, escape: char) -> Result<Vec<Line>, Fault> {
    let is_blank = |line: &str| line.trim_start().chars().next().is_none_or(|it| it == '#');
    let (mut rest, mut lines) = ((1..).zip(text.split('\n')), Vec::new());
    while let Some((number, mut part)) = rest.find(|(_, line)| !is_blank(line)) {
        let mut text = String::new();
        while let Some(start) = before_continuation(part, escape) {
            text += start;
            part = rest.find(|(_, line)| !is_blank(line)).map_or("", |(_, line)| line);
        }
        let text = (text + part).trim().to_owned();
        let mut documents = markers(&text);
        for document in &mut documents {
            loop {
                let unended = || {
                    (
                        number,
                        format!(
                            "no line that is exactly {:?} ends the here-document",
                            document.name
                        ),
                    )
                };
                let (_, line) = rest.next().ok_or_else(unended)?;
                let end = if document.strips_tabs() { line.trim_start_matches('\t') } else { line };
                if end == document.name {
                    break;
                }
                document.body.extend([line, "\n"]);
            }
        }
        lines.push(Line { number, text, documents });
    }
    Ok(lines)
}

fn before_continuation(line: &str, escape: char) -> Option<&str> {
    line.trim_end_matches([' ', '\t']).strip_suffix(escape).filter(|it| !it.ends_with(escape))
}

/// The here-documents that an instruction starts, without their bodies.
fn markers(text: &str) -> Vec<Document> {
    let mut words = words::split(text, '\\').into_iter().peekable();
    words.next_if(|it| it.eq_ignore_ascii_case("ONBUILD"));
    let keyword = words.next().unwrap_or_default().to_ascii_uppercase();
    if !["RUN", "COPY", "ADD"].contains(&&*keyword) {
        return Vec::new();
    }
    let (mut documents, mut is_arithmetic) = (Vec::new(), false);
    while let Some(word) = words.next() {
        // In `$((1 << 4))` it is a shift.
        is_arithmetic |= word.contains("((");
        if !is_arithmetic {
            let name =
                words.next_if(|_| keyword == "RUN" && word.trim_end_matches('-').ends_with("<<"));
            documents.extend(Document::starting(
                format!("{word} {}", name.unwrap_or_default()).trim_end(),
            ));
        }
        is_arithmetic &= !word.contains("))");
    }
    documents
}
