//! An answer of bounded size, however much a guest says.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, MetaObject};

const MAX_IMAGES: usize = 16;

/// In bytes. Models take none that is larger.
pub const MAX_IMAGE: u64 = 5 << 20;

/// It keeps the start and the end of its text, since errors come last.
#[derive(Default)]
pub struct Answer {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
    images: Vec<ContentBlock>,
    notes: Vec<String>,
    /// What the client is told, and the model is not.
    meta: Option<MetaObject>,
    pub is_error: bool,
}

impl Answer {
    pub fn new(max_text: usize) -> Self {
        Self { half: max_text.div_ceil(2), ..Self::default() }
    }

    pub fn text(&mut self, bytes: &[u8]) {
        let (early, late) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(early);
        self.tail.extend(late);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(self.half)).len();
    }

    /// Text that starts a line of its own.
    pub fn paragraph(&mut self, text: &str) {
        if self.tail.back().or(self.head.last()).is_some_and(|&last| last != b'\n') {
            self.text(b"\n");
        }
        self.text(text.as_bytes());
    }

    /// Returns whether `bytes` are an image, by their first ones.
    pub fn image(&mut self, bytes: &[u8]) -> bool {
        let kind = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return false,
        };
        if bytes.len() as u64 > MAX_IMAGE || self.images.len() >= MAX_IMAGES {
            self.note(format!(
                "an image was left out: the limits are {MAX_IMAGES} images of 5 MiB"
            ));
        } else {
            self.images.push(ContentBlock::image(BASE64_STANDARD.encode(bytes), kind));
        }
        true
    }

    /// Something of the server's own, which is never cut.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Says that code ran warm, or else why it did not, as a result object does.
    pub fn warmth(&mut self, cold_reason: Option<String>) {
        let warm = ("warm".into(), cold_reason.is_none().into());
        let reason = cold_reason.map(|reason| ("cold_reason".into(), reason.into()));
        self.meta = Some(MetaObject([warm].into_iter().chain(reason).collect()));
    }

    pub fn fail(&mut self, note: String) {
        self.is_error = true;
        self.note(note);
    }

    /// Its text, without the notes.
    pub fn take_text(&mut self) -> String {
        if self.left_out > 0 {
            let cut = format!(
                "\n[{} bytes are left out here; write the output to a file to read them]\n",
                self.left_out
            );
            self.head.extend(cut.bytes());
        }
        self.head.extend(self.tail.drain(..));
        String::from_utf8_lossy(&std::mem::take(&mut self.head)).into_owned()
    }

    pub fn finish(mut self) -> CallToolResult {
        let mut text = self.take_text();
        for note in self.notes {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            text += &format!("{gap}[{note}]");
        }
        let text = (!text.is_empty())
            .then_some(text)
            .or_else(|| self.images.is_empty().then(|| "[no output]".into()));
        let content = text.map(ContentBlock::text).into_iter().chain(self.images).collect();
        let mut result = CallToolResult::success(content);
        (result.is_error, result.meta) = (Some(self.is_error), self.meta);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_are_kept_however_the_text_comes() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text = Vec::from_iter((0..random.usize(..300)).map(|_| random.u8(..)));
            let mut answer = Answer::new(100);
            text.chunks(random.usize(1..200)).for_each(|piece| answer.text(piece));
            let start = text.len().min(50);
            assert_eq!(answer.head, text[..start]);
            assert_eq!(answer.left_out, text.len().saturating_sub(100));
            assert_eq!(answer.tail, &text[start + answer.left_out..]);
        }
    }
}
