//! What a line of input asks for.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use thawbox::Command;

use crate::sandbox::SandboxOptions;
use crate::values;

const FIELDS: &str = "id, code, command, stdin, env, timeout, memory, files and collect";
const CONTENT: &str = r#"a string or {"base64": "..."}"#;

/// The most letters of a user's text that an error quotes.
const MAX_QUOTED: usize = 60;

/// As it was written, so that a number of any size comes back the same.
pub type Id = Option<Box<RawValue>>;

pub struct Job {
    pub command: Command,
    pub stdin: Vec<u8>,
    pub memory: Option<u64>,
    pub files: Vec<(String, Vec<u8>)>,
    pub collect: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Content {
    Text(String),
    Binary { base64: String },
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

/// A bad line still has its id, if it is an object at all.
pub fn parse(line: &[u8], options: &SandboxOptions) -> (Id, Result<Job, String>) {
    match Fields::of(line) {
        Ok(mut fields) => (fields.take_raw("id").map(RawValue::to_owned), fields.into_job(options)),
        Err(reason) => (None, Err(reason)),
    }
}

impl<'a> Fields<'a> {
    fn of(line: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(line).map_err(|cause| {
            format!("byte {} is not UTF-8; save the file as UTF-8", cause.valid_up_to() + 1)
        })?;
        if !text.trim_start().starts_with('{') {
            return Err("it is not a JSON object; write one whole object on each line".into());
        }
        serde_json::from_str(text).map(Self).map_err(|cause| {
            let cause = cause.to_string().replace("line 1 column", "column");
            format!("it is not valid JSON ({cause}); write one whole object on each line")
        })
    }

    fn into_job(mut self, options: &SandboxOptions) -> Result<Job, String> {
        let code = self.take::<String>("code", "a string")?;
        let words = self.take::<Vec<String>>("command", r#"a list such as ["ls", "-l"]"#)?;
        let stdin = self.take::<Content>("stdin", CONTENT)?;
        let env = self.take::<BTreeMap<String, String>>("env", "an object of strings")?;
        let timeout = self.take_quantity("timeout", values::limit)?;
        let memory = self.take_quantity("memory", values::size)?;
        let files = self.take::<BTreeMap<String, Content>>(
            "files",
            r#"an object from each path to a string or {"base64": "..."}"#,
        )?;
        let collect = self.take("collect", "a list of paths")?.unwrap_or_default();
        if let Some(name) = self.0.keys().next() {
            return Err(format!("unknown field {}; the fields are {FIELDS}", quote(name)));
        }

        let mut command = match (code, words.as_deref()) {
            (Some(code), None) => Command::code(code),
            (None, Some([program, arguments @ ..])) => {
                Command::new(program).args(arguments).clone()
            }
            (None, Some([])) => return Err("`command` is empty".into()),
            (None, None) => return Err("it needs `code` or `command`".into()),
            (Some(_), Some(_)) => return Err("it has both `code` and `command`".into()),
        };
        options.apply(&mut command);
        for (name, value) in env.unwrap_or_default() {
            command.env(name, value);
        }
        if let Some(limit) = timeout {
            command.timeout(limit.0);
        }
        let stdin = stdin.map(|content| content.into_bytes("stdin")).transpose()?;
        let files = files.into_iter().flatten().map(|(path, content)| {
            let bytes = content.into_bytes(&path)?;
            Ok((path, bytes))
        });
        let files = files.collect::<Result<_, String>>()?;
        Ok(Job { command, stdin: stdin.unwrap_or_default(), memory, files, collect })
    }

    /// A field that is `null` is as good as missing.
    fn take_raw(&mut self, name: &str) -> Option<&'a RawValue> {
        self.0.remove(name).filter(|value| value.get() != "null")
    }

    fn take<T: DeserializeOwned>(&mut self, name: &str, form: &str) -> Result<Option<T>, String> {
        let parsed = self.take_raw(name).map(|value| serde_json::from_str(value.get()));
        parsed.transpose().map_err(|cause| match cause.is_data() {
            true => format!("`{name}` must be {form}"),
            false => format!("`{name}` holds an escape or a number that is not valid"),
        })
    }

    /// Written as on the command line, in a string or as a bare number.
    fn take_quantity<T>(
        &mut self,
        name: &str,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, String> {
        let parsed = self.take::<Value>(name, "a string or a number")?.map(|value| {
            let text = match value {
                Value::String(text) => text,
                // Unlike JSON's, this form of a number has no exponent.
                other => other.as_f64().map_or_else(|| other.to_string(), |it| it.to_string()),
            };
            parse(&text).map_err(|usage| format!("`{name}` cannot be {}: {usage}", quote(&text)))
        });
        parsed.transpose()
    }
}

impl Content {
    fn into_bytes(self, name: &str) -> Result<Vec<u8>, String> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { base64 } => (BASE64_STANDARD.decode(base64))
                .map_err(|cause| format!("the Base64 for {} is not valid: {cause}", quote(name))),
        }
    }
}

fn quote(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(MAX_QUOTED)))
}
