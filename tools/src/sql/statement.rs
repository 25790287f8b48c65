//! Finds the `:name` parameters in a statement, and numbers them for the database.

/// A statement as the database takes it, and the name of each of its numbered parameters.
#[derive(Debug, PartialEq)]
pub struct Statement {
    pub text: String,
    pub parameters: Vec<String>,
}

impl Statement {
    pub fn parse(source: &str, is_postgres: bool) -> Result<Self, &'static str> {
        let (mut text, mut parameters) = (String::new(), Vec::<String>::new());
        let (mut rest, mut is_empty, mut has_ended) = (source, true, false);
        while !rest.is_empty() {
            let token;
            (token, rest) =
                rest.split_at(token_len(rest, is_postgres).ok_or("a quote is not closed")?);
            if token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*") {
                text.push(' ');
            } else if token == ";" {
                has_ended = true;
            } else if has_ended {
                return Err("it must be one statement");
            } else if let Some(name) =
                token.strip_prefix(':').filter(|it| it.starts_with(is_initial))
            {
                let index = parameters.iter().position(|it| it == name).unwrap_or_else(|| {
                    parameters.push(name.into());
                    parameters.len() - 1
                });
                text += &format!("{}{}", if is_postgres { '$' } else { '?' }, index + 1);
            } else if token == "$" || !is_postgres && matches!(token, "?" | "@") {
                return Err("name each parameter, as in :id");
            } else {
                text += token;
                is_empty = false;
            }
        }
        if is_empty { Err("it is empty") } else { Ok(Self { text, parameters }) }
    }
}

fn is_initial(letter: char) -> bool {
    letter.is_alphabetic() || letter == '_'
}

/// The length of the word, quotation, comment or sign that `text` begins with.
fn token_len(text: &str, is_postgres: bool) -> Option<usize> {
    let word = |from: usize, more: &[char]| {
        let is_end = |it: char| !it.is_alphanumeric() && it != '_' && !more.contains(&it);
        text[from..].find(is_end).map_or(text.len(), |len| from + len)
    };
    let through = |from: usize, end: &str| text[from..].find(end).map(|at| from + at + end.len());
    match text.as_bytes() {
        [b'-', b'-', ..] => through(2, "\n").or(Some(text.len())),
        [b'/', b'*', ..] if is_postgres => {
            let (mut depth, mut at) = (1, 2);
            while depth > 0 {
                (depth, at) = match text.as_bytes().get(at..at + 2)? {
                    b"/*" => (depth + 1, at + 2),
                    b"*/" => (depth - 1, at + 2),
                    _ => (depth, at + 1),
                };
            }
            Some(at)
        }
        [b'/', b'*', ..] => through(2, "*/"),
        [b':', b':', ..] => Some(2),
        [b':', ..] => Some(word(1, &[])),
        // A doubled quote reads as two quotations side by side, which comes to the same.
        [b'\'' | b'"' | b'`', ..] => through(1, &text[..1]),
        [b'[', ..] if !is_postgres => through(1, "]"),
        [b'e' | b'E', b'\'', rest @ ..] if is_postgres => {
            let mut is_escaped = false;
            let is_end = |&byte: &u8| {
                let was_escaped = std::mem::take(&mut is_escaped);
                is_escaped = !was_escaped && byte == b'\\';
                !was_escaped && byte == b'\''
            };
            rest.iter().position(is_end).map(|at| at + 3)
        }
        [b'$', ..] if is_postgres && text[word(1, &[])..].starts_with('$') => {
            let tag = &text[..=word(1, &[])];
            through(tag.len(), tag)
        }
        _ if text.starts_with(is_initial) => Some(word(0, &['$'])),
        _ => text.chars().next().map(char::len_utf8),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_parameters_are_numbered() {
        let source = r#"select :a::int, ':x''s', ":y", E'\':z', $t$:w;$t$, b[1:2], :bé, :a; -- :c"#;
        let statement = Statement::parse(source, true).unwrap();
        let text = r#"select $1::int, ':x''s', ":y", E'\':z', $t$:w;$t$, b[1:2], $2, $1  "#;
        assert_eq!(
            (&*statement.text, &statement.parameters[..]),
            (text, &["a".into(), "bé".into()][..])
        );
        assert_eq!(
            Statement::parse("select [:x]/* ; */, :y", false).unwrap().text,
            "select [:x] , ?1"
        );
        let nested = "select 1 /* a /* b */ , :c */";
        assert_eq!(Statement::parse(nested, true).unwrap().text, "select 1  ");
        for source in ["", " ;", "select 'a", "select ?", "select $1", "select 1; select 2"] {
            assert!(Statement::parse(source, false).is_err(), "{source}");
        }
    }
}
