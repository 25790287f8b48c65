//! Keeps secrets out of what the guest and the audit log are given.
//!
//! This is the second defence, against a server that echoes a key. The first is that no tool hands
//! one over. It cannot find a secret that has been encoded in some other way.

use std::cmp::Reverse;
use std::fmt;

use serde_json::Value;

use super::Json;

const MARK: &str = "[secret]";

/// The texts that a set of tools [hides](super::Tools::hide).
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The shortest that is looked for.
    pub const MIN_LEN: usize = 6;

    pub(super) fn add(&mut self, secret: &str) {
        if secret.len() >= Self::MIN_LEN {
            let quoted = Value::from(secret).to_string();
            let in_json = &quoted[1..quoted.len() - 1];
            self.0.extend([secret.into(), in_json.into(), in_json.replace('/', "\\/")]);
            // One may hold another.
            self.0.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
            self.0.dedup();
        }
    }

    /// The text without them.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, MARK))
    }

    pub(super) fn hide_in(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(items) => {
                items.values_mut().for_each(|item| self.hide_in(item));
                let hide_key = |(key, item): (String, Value)| (self.hide(&key), item);
                *items = std::mem::take(items).into_iter().map(hide_key).collect();
            }
            Value::Number(number) if self.0.contains(&number.to_string()) => *value = MARK.into(),
            _ => {}
        }
    }

    pub(super) fn hide_in_exact(&self, json: &mut Json) {
        match json {
            _ if self.0.is_empty() => {}
            Json::Plain(value) => self.hide_in(value),
            Json::Number(number) if self.0.iter().any(|it| it == number.get()) => {
                *json = MARK.into()
            }
            Json::Number(_) => {}
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_in_exact(item)),
            Json::Object(items) => {
                items.values_mut().for_each(|item| self.hide_in_exact(item));
                let hide_key = |(key, item): (String, Json)| (self.hide(&key), item);
                *items = std::mem::take(items).into_iter().map(hide_key).collect();
            }
        }
    }

    /// Hides them in a stream.
    pub fn veil(&self) -> Veil<'_> {
        Veil { secrets: &self.0, held: Vec::new() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// Hides secrets in bytes that come in pieces. It holds back only what may be the start of one.
pub struct Veil<'a> {
    secrets: &'a [String],
    held: Vec<u8>,
}

impl Veil<'_> {
    /// Takes the next piece, and returns what can be passed on.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend(piece);
        self.release(false)
    }

    /// Takes the last piece, and returns all the rest.
    pub fn finish(mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend(piece);
        self.release(true)
    }

    fn release(&mut self, is_end: bool) -> Vec<u8> {
        let (mut passed, mut rest) = (Vec::with_capacity(self.held.len()), &self.held[..]);
        while let [first, others @ ..] = rest {
            let mut secrets =
                self.secrets.iter().map(String::as_bytes).filter(|it| it[0] == *first);
            match secrets.find(|it| rest.starts_with(it) || !is_end && it.starts_with(rest)) {
                Some(secret) if secret.len() > rest.len() => break,
                Some(secret) => {
                    passed.extend(MARK.as_bytes());
                    rest = &rest[secret.len()..];
                }
                None => {
                    passed.push(*first);
                    rest = others;
                }
            }
        }
        self.held = rest.into();
        passed
    }
}

impl fmt::Debug for Veil<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Veil").finish_non_exhaustive()
    }
}
