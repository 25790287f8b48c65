//! JSON whose numbers keep their digits.
//!
//! A [`Value`] rounds what 64 bits cannot hold. The feature of `serde_json` that stops this would
//! change how every other crate in an embedder's program reads numbers.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::Error;
use serde_json::Value;
use serde_json::value::RawValue;

/// As for a [`Value`].
const MAX_DEPTH: usize = 128;

/// The arguments or the result of a tool that [passes JSON on](super::Tool::exact).
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Json {
    /// Any value that has lost nothing.
    Plain(Value),
    /// A number, as it was written.
    Number(Box<RawValue>),
    /// An array.
    Array(Vec<Json>),
    /// An object.
    Object(BTreeMap<String, Json>),
}

impl Json {
    /// Reads a document. Only its strings, truths and nulls become [`Plain`](Self::Plain).
    pub fn parse(text: &[u8]) -> serde_json::Result<Self> {
        Self::within(serde_json::from_slice(text)?, MAX_DEPTH)
    }

    fn within(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        let (text, inner) = (raw.get(), |raw| Self::within(raw, depth - 1));
        match text.as_bytes() {
            [b'[' | b'{', ..] if depth == 0 => Err(Error::custom("it is nested too deeply")),
            [b'[', ..] => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                items.into_iter().map(inner).collect::<Result<_, _>>().map(Self::Array)
            }
            [b'{', ..] => {
                let items: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let items = items.into_iter().map(|(name, raw)| Ok((name, inner(raw)?)));
                items.collect::<Result<_, _>>().map(Self::Object)
            }
            [b'-' | b'0'..=b'9', ..] => Ok(Self::Number(raw.to_owned())),
            _ => serde_json::from_str(text).map(Self::Plain),
        }
    }
}

impl<T: Into<Value>> From<T> for Json {
    fn from(value: T) -> Self {
        Self::Plain(value.into())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
