//! A JSON object whose fields are taken one by one, so that an error can name its field.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::content::BAD_BASE64;

/// The most letters of a user's text that an error quotes.
const MAX_QUOTED: usize = 60;

pub struct Fields<'a> {
    left: BTreeMap<String, &'a RawValue>,
    /// The names that have been asked for.
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn of(json: &'a str) -> Result<Self, String> {
        if !json.trim_start().starts_with('{') {
            return Err("it is not a JSON object".into());
        }
        let left = serde_json::from_str(json).map_err(|cause| {
            format!(
                "it is not valid JSON ({})",
                cause.to_string().replace("line 1 column", "column")
            )
        })?;
        Ok(Self { left, known: Vec::new() })
    }

    /// A field as it was written. One that is `null` is as good as missing.
    pub fn take_raw(&mut self, name: &'static str) -> Option<&'a RawValue> {
        self.known.push(name);
        self.left.remove(name).filter(|value| value.get() != "null")
    }

    /// `form` says what the field must be.
    pub fn take<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        form: &str,
    ) -> Result<Option<T>, String> {
        let parsed = self.take_raw(name).map(|value| serde_json::from_str(value.get()));
        parsed.transpose().map_err(|cause| match cause.to_string() {
            reason if reason.starts_with(BAD_BASE64) => format!("`{name}` holds {BAD_BASE64}"),
            _ if cause.is_data() => format!("`{name}` must be {form}"),
            _ => format!("`{name}` holds an escape or a number that is not valid"),
        })
    }

    /// Written as on the command line, in a string or as a bare number.
    pub fn take_quantity<T>(
        &mut self,
        name: &'static str,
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

    /// Refuses a field that nobody has asked for.
    pub fn finish(self) -> Result<(), String> {
        self.left.keys().next().map_or(Ok(()), |name| {
            Err(format!("unknown field {}; the fields are {}", quote(name), self.known.join(", ")))
        })
    }
}

fn quote(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(MAX_QUOTED)))
}
