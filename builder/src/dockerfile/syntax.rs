//! A Dockerfile's instructions, as they are written: their variables have no values yet.

use parse_dockerfile as parser;
use parser::{Instruction as Parsed, JsonOrStringArray, UnescapedString};

use super::lines::{self, Document, Fault, Line};

/// What gives the parser's library a stage for one instruction to be in.
const STAGE: &str = "FROM scratch\n";

pub struct Instruction {
    pub line: usize,
    pub text: String,
    /// Each `--NAME[=VALUE]`.
    pub flags: Vec<(String, Option<String>)>,
    pub kind: Kind,
}

pub enum Kind {
    From {
        image: String,
        name: Option<String>,
    },
    Arg(String),
    Env(String),
    User(String),
    Workdir(String),
    Shell(Vec<String>),
    Cmd(Command),
    Entrypoint(Command),
    Run(Command, Vec<Document>),
    Copy {
        is_add: bool,
        sources: Vec<Source>,
        destination: String,
    },
    Volume(Vec<String>),
    Onbuild,
    /// `LABEL` and the like.
    Description,
}

pub enum Command {
    Exec(Vec<String>),
    Shell(String),
}

pub enum Source {
    Path(String),
    Document(Document),
}

/// Returns the escape character too.
pub fn parse(text: &str) -> Result<(char, Vec<Instruction>), Fault> {
    let escape = directives(text)?;
    let parse = |line: Line| {
        let (flags, kind) = instruction(&line, escape).map_err(|reason| (line.number, reason))?;
        Ok(Instruction { line: line.number, text: line.text, flags, kind })
    };
    Ok((escape, lines::split(text, escape)?.into_iter().map(parse).collect::<Result<_, Fault>>()?))
}

fn directives(text: &str) -> Result<char, Fault> {
    let head = String::from_iter(text.split_inclusive('\n').take_while(|it| it.starts_with('#')));
    // The blank line keeps a comment's last letter from reaching further.
    let head = format!("{head}\n\n{STAGE}");
    let directives = parser::parse(&head).map_err(|it| (it.line(), reason(&it)))?.parser_directives;
    if let Some(syntax) = directives.syntax.map(|it| it.value) {
        let image = syntax.value.split([':', '@']).next().unwrap_or_default();
        let image = image.trim_start_matches("docker.io/").trim_end_matches("-upstream");
        if image != "docker/dockerfile" {
            let line = 1 + head[..syntax.span.start].matches('\n').count();
            return Err((line, "no syntax but docker/dockerfile is supported".into()));
        }
    }
    Ok(directives.escape.map_or('\\', |it| it.value.value))
}

type Flags = Vec<(String, Option<String>)>;

fn instruction(line: &Line, escape: char) -> Result<(Flags, Kind), String> {
    if line.text.contains(char::REPLACEMENT_CHARACTER)
        || line.documents.iter().any(|it| it.body.contains(char::REPLACEMENT_CHARACTER))
    {
        return Err("this is not UTF-8; save the file in that encoding".into());
    } else if line.text.contains(['\0', '\r']) {
        return Err("the line holds a NUL byte or a carriage return".into());
    }
    let (keyword, rest) = line.text.split_once(char::is_whitespace).unwrap_or((&line.text, ""));
    let is = |it: &str| keyword.eq_ignore_ascii_case(it);
    if is("ONBUILD") {
        return Ok((Vec::new(), Kind::Onbuild));
    } else if is("ENTRYPOINT") && String::from_iter(rest.split_whitespace()) == "[]" {
        // The library refuses this, which is the usual way to clear a base's.
        return Ok((Vec::new(), Kind::Entrypoint(Command::Exec(Vec::new()))));
    }

    // The library is shown no here-document: it takes each marker for an ordinary word.
    let hidden =
        if line.documents.is_empty() { line.text.clone() } else { line.text.replace("<<", "<_") };
    let head = format!("# escape={escape}\n{STAGE}");
    let text = format!("{head}{hidden}");
    let parsed = parser::parse_iter(&text).map_err(|it| reason(&it))?.nth(1);
    let parsed = parsed.ok_or("an instruction is missing")?.map_err(|it| reason(&it))?;
    let own = |span: &parser::Span| {
        let range = span.start.saturating_sub(head.len())..span.end.saturating_sub(head.len());
        line.text.get(range).unwrap_or_default().to_owned()
    };
    let command = |command: &parser::Command| match command {
        parser::Command::Exec(words) => Ok(Command::Exec(values(&words.value))),
        parser::Command::Shell(text) => Ok(Command::Shell(own(&text.span))),
        _ => Err("this form of command is not supported"),
    };
    let copy = |is_add, sources: &[parser::Source], destination: &UnescapedString| {
        let mut documents = line.documents.iter().peekable();
        let source = |source: &parser::Source| match source {
            parser::Source::Path(path) => Ok(documents
                .next_if(|it| it.marker == own(&path.span))
                .map_or_else(|| Source::Path(value(path)), |it| Source::Document(it.clone()))),
            _ => Err("this form of source is not supported"),
        };
        let sources = sources.iter().map(source).collect::<Result<_, _>>()?;
        match documents.next() {
            Some(_) => Err("a here-document must be a source, written as <<NAME"),
            None => Ok(Kind::Copy { is_add, sources, destination: value(destination) }),
        }
    };
    let (flags, kind): (&[parser::Flag], _) = match &parsed {
        Parsed::From(it) => {
            let name = it.as_.as_ref().map(|(_, name)| name.value.to_lowercase());
            (&it.options, Kind::From { image: value(&it.image), name })
        }
        Parsed::Run(it) => {
            (&it.options, Kind::Run(command(&it.arguments)?, line.documents.clone()))
        }
        Parsed::Copy(it) => (&it.options, copy(false, &it.src, &it.dest)?),
        Parsed::Add(it) => (&it.options, copy(true, &it.src, &it.dest)?),
        Parsed::Arg(it) => (&[], Kind::Arg(value(&it.arguments))),
        Parsed::Env(it) => (&[], Kind::Env(value(&it.arguments))),
        Parsed::User(it) => (&[], Kind::User(value(&it.arguments))),
        Parsed::Workdir(it) => (&[], Kind::Workdir(value(&it.arguments))),
        Parsed::Shell(it) => (&[], Kind::Shell(values(&it.arguments))),
        Parsed::Cmd(it) => (&[], Kind::Cmd(command(&it.arguments)?)),
        Parsed::Entrypoint(it) => (&[], Kind::Entrypoint(command(&it.arguments)?)),
        Parsed::Volume(it) => match &it.arguments {
            JsonOrStringArray::Json(paths) => (&[], Kind::Volume(values(&paths.value))),
            JsonOrStringArray::String(paths) => (&[], Kind::Volume(values(paths))),
        },
        Parsed::Expose(_)
        | Parsed::Healthcheck(_)
        | Parsed::Label(_)
        | Parsed::Maintainer(_)
        | Parsed::Stopsignal(_) => (&[], Kind::Description),
        _ => return Err(format!("{keyword} is not supported")),
    };
    let flag = |it: &parser::Flag| (value(&it.name), it.value.as_ref().map(value));
    Ok((flags.iter().map(flag).collect(), kind))
}

fn value(text: &UnescapedString) -> String {
    text.value.clone().into_owned()
}

fn values(texts: &[UnescapedString]) -> Vec<String> {
    texts.iter().map(value).collect()
}

/// The library's message, without its place in the text that it was given.
fn reason(error: &parser::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason).into()
}
