//! A JSON object whose fields are taken one by one, so that an error can name its field.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::content::BAD_BASE64;

/// The most letters of a user's text that an error quotes.
const MAX_QUOTED: usize = 60;

/// An item takes three bytes to write and tens to hold, so they are counted before they are read.
const MAX_FIELDS: usize = 1000;
/// Linux starts no program with more arguments and variables, under its usual limits.
const MAX_ITEMS: usize = 250_000;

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
        if has_more_items(json, 1, MAX_FIELDS) {
            return Err(format!("it has more than {MAX_FIELDS} fields"));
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
        self.take_up_to(MAX_ITEMS, name, form)
    }

    /// The same for a field that may have `most` items, at all depths together.
    pub fn take_up_to<T: DeserializeOwned>(
        &mut self,
        most: usize,
        name: &'static str,
        form: &str,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.take_raw(name) else { return Ok(None) };
        if has_more_items(value.get(), usize::MAX, most) {
            return Err(format!("`{name}` has more than {most} items"));
        }
        serde_json::from_str(value.get()).map(Some).map_err(|cause| match cause.to_string() {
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

/// Counts the items of lists and objects down to this depth, without reading them.
fn has_more_items(json: &str, max_depth: usize, most: usize) -> bool {
    if json.len() <= most || json.starts_with('"') {
        return false;
    }
    let (mut bytes, mut is_in_string, mut depth, mut items) = (json.bytes(), false, 0_usize, 0);
    while items <= most
        && let Some(byte) = bytes.next()
    {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => {}
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'[' | b'{' | b',' => {
                depth += usize::from(byte != b',');
                items += usize::from(depth <= max_depth);
            }
            _ => {}
        }
    }
    items > most
}

fn quote(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(MAX_QUOTED)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_counted_whatever_their_strings_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..200 {
            let mut word = || {
                let letters = (0..random.usize(..6))
                    .flat_map(|_| random.choice("\\\",[]{}".chars().collect::<Vec<_>>()));
                String::from_iter(letters)
            };
            let json =
                serde_json::to_string(&Vec::from_iter((0..count).map(|_| [word()]))).unwrap();
            for (depth, items) in [(1, count), (2, 2 * count)] {
                assert!(
                    has_more_items(&json, depth, items - 1) && !has_more_items(&json, depth, items),
                    "{json}"
                );
            }
        }
    }
}
