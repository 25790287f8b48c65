//! Reads one JSON object into several structs, within bounds, and names the field that is wrong.
//!
//! `#[serde(flatten)]` would load the whole object first, and could name no field.

use std::collections::BTreeMap;

use serde::de::value::MapDeserializer;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use thawbox_units::Limit;

/// The most bytes of a user's text that an error repeats.
const MAX_QUOTED: usize = 120;

/// An item takes three bytes to write and tens to hold, so they are counted before they are read.
const MAX_FIELDS: usize = 1000;
/// Linux starts no program with more arguments and variables, under its usual limits.
const MAX_ITEMS: usize = 250_000;
/// For `copy_in`, where each file has five.
const MAX_COPIED_ITEMS: usize = 2_500_000;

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

    /// Takes the fields that the struct `T` has.
    pub(crate) fn take<T: Deserialize<'a>>(&mut self) -> Result<T, String> {
        serde_path_to_error::deserialize(self).map_err(|error| {
            let (path, cause) = (error.path().to_string(), error.inner().to_string());
            match path.find(['.', '[']).map(|end| path.split_at(end)) {
                None => format!("`{path}` {}", explain(&cause)),
                Some(("", _)) => cause,
                Some((field, below)) => {
                    let below = shorten(below.trim_start_matches('.'));
                    format!("`{below}` in `{field}` {}", explain(&cause))
                }
            }
        })
    }

    /// Refuses a field that nobody has asked for.
    pub(crate) fn finish(self) -> Result<(), String> {
        self.left.keys().next().map_or(Ok(()), |name| {
            let known = self.known.join(", ");
            Err(format!("unknown field {:?}; the fields are {known}", shorten(name)))
        })
    }
}

impl<'a> Deserializer<'a> for &mut Fields<'a> {
    type Error = serde_json::Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        let taken = Vec::from_iter(names.iter().filter_map(|&it| Some((it, self.take_raw(it)?))));
        for &(name, value) in &taken {
            let most = if name == "copy_in" { MAX_COPIED_ITEMS } else { MAX_ITEMS };
            if has_more_items(value.get(), usize::MAX, most) {
                return Err(Error::custom(format!("`{name}` has more than {most} items")));
            }
        }
        visitor.visit_map(MapDeserializer::new(taken.into_iter()))
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom("only a struct has fields"))
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

pub fn size<'a, D: Deserializer<'a>>(field: D) -> Result<Option<u64>, D::Error> {
    quantity(field, thawbox_units::size).map(Some)
}

pub fn limit<'a, D: Deserializer<'a>>(field: D) -> Result<Option<Limit>, D::Error> {
    quantity(field, thawbox_units::limit).map(Some)
}

/// Written as on the command line, in a string or as a bare number.
fn quantity<'a, D: Deserializer<'a>, T>(
    field: D,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<T, D::Error> {
    let text = match Value::deserialize(field)? {
        Value::String(text) => text,
        // Unlike JSON's, this form of a number has no exponent.
        other => other.as_f64().map_or_else(|| other.to_string(), |it| it.to_string()),
    };
    parse(&text).map_err(|usage| Error::custom(format!("cannot be {:?}: {usage}", shorten(&text))))
}

/// Puts serde's message in JSON's words, to follow a field's name. This crate's own already do.
fn explain(cause: &str) -> String {
    // The position is within the field, and would mislead.
    let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
    match cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid")) {
        Some((_, "a boolean")) => "must be true or false".into(),
        Some((_, "a sequence")) => "must be a list".into(),
        Some((_, form)) if form == "a map" || form.starts_with("struct") => {
            "must be an object".into()
        }
        Some((_, form)) => format!("must be {form}"),
        None if cause.starts_with("cannot be") || cause.starts_with("holds") => cause.into(),
        None => format!("is not valid: {}", shorten(cause)),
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

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED)]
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
