//! The audit log: JSON Lines, to which any number of processes append.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::Value;

/// It is opened for each record, so that it can be rotated at any time.
#[derive(Clone)]
pub struct Audit(pub PathBuf);

#[derive(Default, Serialize)]
pub struct Record<'a> {
    /// `call`, then `done` or `failed`; or only `refused`.
    pub event: &'a str,
    pub run: &'a str,
    pub call: u64,
    pub tool: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
}

impl Audit {
    /// With `is_promise`, the record is on the disk before this returns.
    pub fn write(&self, record: &Record, is_promise: bool) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            time: String,
            #[serde(flatten)]
            record: &'a Record<'a>,
        }

        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut line = serde_json::to_string(&Line { time, record })? + "\n";
        let mut options = File::options();
        let mut file = options.read(true).append(true).create(true).mode(0o600).open(&self.0)?;
        let is_file = file.metadata()?.is_file();
        if is_file {
            file.lock()?;
            // A full disk may have cut the last record short.
            let (len, mut last) = (file.metadata()?.len(), [0]);
            if len > 0 && file.read_exact_at(&mut last, len - 1).is_ok() && last != *b"\n" {
                line.insert(0, '\n');
            }
        }
        file.write_all(line.as_bytes())?;
        if !is_file || !is_promise {
            return Ok(());
        }
        match file.unlock().and_then(|()| file.sync_data()) {
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        }
    }
}

/// Arguments as they are, if their text has at most `most` bytes. Otherwise each keeps the start of
/// its own, so that no long one can hide another.
pub fn abridge(arguments: Value, most: usize) -> Value {
    match (arguments.to_string(), arguments) {
        (text, whole) if text.len() <= most => whole,
        (_, Value::Object(all))
            if all.keys().map(|name| name.len() + 64).sum::<usize>() <= most =>
        {
            let share = most / all.len();
            all.into_iter().map(|(name, value)| (name, abridge(value, share))).collect()
        }
        (text, _) => {
            format!("{}... ({} bytes)", &text[..text.floor_char_boundary(most)], text.len()).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_argument_hides_no_other() {
        let record =
            abridge(serde_json::json!({"body": "é".repeat(9000), "to": "a@example.org"}), 1000);
        assert_eq!(record["to"], "a@example.org");
        assert!(
            record["body"].as_str().unwrap().ends_with("... (18002 bytes)")
                && record.to_string().len() < 1000
        );
    }
}
