//! The object that makes a template of its chunks.

use serde::{Deserialize, Serialize};

use crate::chunk::Chunk;
use crate::{Error, Result};

const VERSION: u32 = 1;

/// Room for the chunks of far more than the largest template.
pub const MAX_SIZE: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    thawbox_template: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    #[serde(flatten)]
    header: Header,
    pub chunks: Vec<Chunk>,
}

impl Index {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        Self { header: Header { thawbox_template: VERSION }, chunks }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("the index is plain data")
    }

    pub fn decode(bytes: &[u8], url: &str) -> Result<Self> {
        let damaged =
            || Error::Damaged { url: url.into(), reason: "its index is not valid".into() };
        match serde_json::from_slice(bytes) {
            Ok(Header { thawbox_template: VERSION }) => {}
            Ok(_) => return Err(Error::Newer(url.into())),
            Err(_) if bytes.starts_with(br#"{"thawbox_template""#) => return Err(damaged()),
            Err(_) => return Err(Error::NotATemplate(url.into())),
        }
        let index = serde_json::from_slice::<Self>(bytes).ok();
        index.filter(|index| index.chunks.iter().all(Chunk::is_possible)).ok_or_else(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_as_it_always_was() {
        let hash = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";
        let text = format!(r#"{{"thawbox_template":1,"chunks":[{{"blake3":"{hash}","size":0}}]}}"#);
        assert_eq!(Index::new(vec![Chunk::of(b"")]).encode(), text.as_bytes());
        assert_eq!(Index::decode(text.as_bytes(), "u").unwrap().chunks, [Chunk::of(b"")]);

        for (text, word) in [
            (text.replace(":1,", ":2,"), "newer"),
            (text.replace(hash, "../../secret"), "damaged"),
            (text.replace(":0", ":9999999999"), "damaged"),
            (text[..50].into(), "damaged"),
            ("{}".into(), "other than a template"),
        ] {
            assert!(Index::decode(text.as_bytes(), "u").err().unwrap().to_string().contains(word));
        }
    }
}
