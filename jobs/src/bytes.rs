//! Bytes in JSON, which has only text.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

/// A string, or `{"base64": "..."}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub bytes::Bytes);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary<T> {
    base64: T,
}

impl Bytes {
    pub fn copy_of(bytes: &[u8]) -> Self {
        Self(bytes::Bytes::copy_from_slice(bytes))
    }

    /// Takes over a buffer without copying it.
    pub fn owning(buffer: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(bytes::Bytes::from_owner(buffer))
    }

    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(self)
    }

    pub fn as_path(&self) -> &Path {
        self.as_os_str().as_ref()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Into<OsString>> From<T> for Bytes {
    fn from(text: T) -> Self {
        Self(text.into().into_vec().into())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // JSON spends six bytes on a NUL, and binary data is full of them.
        match str::from_utf8(&self.0).ok().filter(|text| !text.contains('\0')) {
            Some(text) => serializer.serialize_str(text),
            None => Binary { base64: Base64(&self.0) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Forms)
    }
}

/// An untagged enum would first load whatever stands there, at 32 bytes for each item of a list.
struct Forms;

impl<'de> Visitor<'de> for Forms {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Bytes, E> {
        Ok(text.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Bytes, A::Error> {
        let Binary::<String> { base64 } = Binary::deserialize(MapAccessDeserializer::new(map))?;
        (BASE64_STANDARD.decode(base64).map(Bytes::owning))
            .map_err(|cause| A::Error::custom(format!("holds Base64 that is not valid: {cause}")))
    }
}

/// The name of a variable or a file. It is a key in JSON, so only there must it be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub struct Name(pub OsString);

impl<T: Into<OsString>> From<T> for Name {
    fn from(name: T) -> Self {
        Self(name.into())
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let refuse = || ser::Error::custom(format!("the name {:?} must be UTF-8", self.0));
        serializer.serialize_str(self.0.to_str().ok_or_else(refuse)?)
    }
}

/// Output as text, and in Base64 too if the text loses something. Either is encoded only as it is
/// written, since together they can be seven times as long as the bytes.
pub fn text(bytes: &[u8]) -> (Lossy<'_>, Option<Base64<'_>>) {
    (Lossy(bytes), str::from_utf8(bytes).is_err().then_some(Base64(bytes)))
}

pub struct Lossy<'a>(&'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            f.write_str(chunk.valid())?;
            f.write_str(if chunk.invalid().is_empty() { "" } else { "\u{fffd}" })
        })
    }
}

impl Serialize for Lossy<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}
