//! How values are written on the command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
pub use thawbox_units::{Limit, limit, show_size, size};

type Parsed<T> = Result<T, &'static str>;

/// The two ends of a copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Ends {
    pub host: PathBuf,
    pub guest: PathBuf,
}

const VARIABLE_USAGE: &str = "write NAME=VALUE; nothing is inherited from the host";

/// `NAME=VALUE`, in any encoding.
pub fn variable() -> impl TypedValueParser<Value = (OsString, OsString)> {
    OsStringValueParser::new().try_map(|text| {
        let at = text.as_bytes().iter().position(|&byte| byte == b'=');
        split(&text, at).filter(|(name, _)| !name.is_empty()).ok_or(VARIABLE_USAGE)
    })
}

/// `NAME=VALUE` for a template, whose settings are UTF-8.
pub fn text_variable(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or(VARIABLE_USAGE)
}

/// `HOST:GUEST`. Only the host's path may hold a colon.
pub fn inward() -> impl TypedValueParser<Value = Ends> {
    OsStringValueParser::new().try_map(|text| {
        let (host, guest) =
            split(&text, text.as_bytes().iter().rposition(|&byte| byte == b':')).unzip();
        ends(host, guest).ok_or("write HOST:GUEST, such as data.csv:/sandbox/")
    })
}

/// `GUEST:HOST`. Only the host's path may hold a colon.
pub fn outward() -> impl TypedValueParser<Value = Ends> {
    OsStringValueParser::new().try_map(|text| {
        let (guest, host) =
            split(&text, text.as_bytes().iter().position(|&byte| byte == b':')).unzip();
        ends(host, guest).ok_or("write GUEST:HOST, such as /sandbox/plot.png:.")
    })
}

fn ends(host: Option<OsString>, guest: Option<OsString>) -> Option<Ends> {
    let path = |text: Option<OsString>| text.filter(|text| !text.is_empty()).map(PathBuf::from);
    Some(Ends { host: path(host)?, guest: path(guest)? })
}

fn split(text: &OsStr, at: Option<usize>) -> Option<(OsString, OsString)> {
    let (before, after) = text.as_bytes().split_at(at?);
    Some((OsStr::from_bytes(before).into(), OsStr::from_bytes(&after[1..]).into()))
}
