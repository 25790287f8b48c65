//! What a line of input asks for.

use serde_json::value::RawValue;
use thawbox_jobs::{Fields, Job};

/// As it was written, so that a number of any size comes back the same.
pub type Id = Option<Box<RawValue>>;

/// A bad line still has its id, if it is an object at all.
pub fn parse(line: &[u8]) -> (Id, Result<Job, String>) {
    match fields(line) {
        Ok(mut fields) => (fields.take_raw("id").map(RawValue::to_owned), Job::from_fields(fields)),
        Err(reason) => (None, Err(reason)),
    }
}

fn fields(line: &[u8]) -> Result<Fields<'_>, String> {
    let text = str::from_utf8(line).map_err(|cause| {
        format!("byte {} is not UTF-8; save the file as UTF-8", cause.valid_up_to() + 1)
    })?;
    Fields::of(text).map_err(|reason| format!("{reason}; write one whole object on each line"))
}
