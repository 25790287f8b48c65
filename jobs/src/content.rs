//! Bytes in JSON, which has only text.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A string, or `{"base64": "..."}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Form<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl Bytes {
    pub const FORM: &str = r#"a string or {"base64": "..."}"#;

    pub fn into_os_string(self) -> OsString {
        OsString::from_vec(self.0)
    }
}

impl<T: Into<OsString>> From<T> for Bytes {
    fn from(text: T) -> Self {
        Self(text.into().into_vec())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // JSON spends six bytes on a NUL, and binary data is full of them.
        match str::from_utf8(&self.0).ok().filter(|text| !text.contains('\0')) {
            Some(text) => Form::Text(text.into()),
            None => Form::Binary { base64: BASE64_STANDARD.encode(&self.0) },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Text(text) => Ok(Self(text.into_owned().into())),
            Form::Binary { base64 } => (BASE64_STANDARD.decode(base64).map(Self))
                .map_err(|cause| D::Error::custom(format!("{BAD_BASE64}: {cause}"))),
        }
    }
}

/// How the message begins when the form is right and its content is not.
pub const BAD_BASE64: &str = "Base64 that is not valid";

/// Output as text, and in Base64 too if the text loses something.
pub fn text(bytes: &[u8]) -> (Cow<'_, str>, Option<String>) {
    let text = String::from_utf8_lossy(bytes);
    let exact = matches!(text, Cow::Owned(_)).then(|| BASE64_STANDARD.encode(bytes));
    (text, exact)
}
