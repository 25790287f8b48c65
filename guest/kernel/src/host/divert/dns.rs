//! The messages of DNS (RFC 1035), as far as a stub resolver's one question needs them.

use core::net::Ipv4Addr;

use crate::prelude::*;

const HEADER: usize = 12;
const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 255;

/// The types of record, and the class of the Internet.
const ADDRESS: u16 = 1;
const POINTER: u16 = 12;
const ANY: u16 = 255;
const INTERNET: u16 = 1;

/// The flags of a reply from a server that knows for certain, and would have asked others.
const REPLY: u16 = 0x8480;
const RECURSION_DESIRED: u16 = 0x0100;
/// The flags that make a message anything but an ordinary query.
const NOT_A_QUERY: u16 = 0xf800;

const SECONDS_TO_LIVE: u32 = 60;

pub struct Question {
    /// The query's header and its question, which a reply repeats letter for letter.
    echo: Vec<u8>,
    /// In lower case, unless it has characters that no host's name has.
    pub name: Option<String>,
    kind: u16,
}

/// What is known of a name.
pub enum Answer {
    Address(Ipv4Addr),
    /// It is the reverse name of this one's address.
    Name(Box<str>),
    NoSuchName,
    Failure,
}

impl Question {
    pub fn parse(query: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u16::from_be_bytes(*query.get(at..)?.first_chunk()?));
        let (mut name, mut at, mut is_plain) = (String::new(), HEADER, true);
        while let length @ 1.. = usize::from(*query.get(at)?) {
            let label = query.get(at + 1..at + 1 + length).filter(|_| length <= MAX_LABEL)?;
            is_plain &= label.iter().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(it));
            name.extend((at > HEADER).then_some('.'));
            name.extend(label.iter().map(|byte| char::from(byte.to_ascii_lowercase())));
            at += 1 + length;
        }
        let (kind, class) = (word(at + 1)?, word(at + 3)?);
        let is_query = word(2)? & NOT_A_QUERY == 0 && word(4)? == 1 && at - HEADER < MAX_NAME;
        let name = Some(name).filter(|name| is_plain && !name.is_empty() && class == INTERNET);
        is_query.then(|| Self { echo: query[..at + 5].to_vec(), name, kind })
    }

    /// Whether it asks for the name of an address.
    pub fn is_reverse(&self) -> bool {
        self.name.iter().any(|name| name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa"))
    }

    pub fn reversed_address(&self) -> Option<Ipv4Addr> {
        let backwards: Ipv4Addr =
            self.name.as_ref()?.strip_suffix(".in-addr.arpa")?.parse().ok()?;
        Some(Ipv4Addr::from_bits(backwards.to_bits().swap_bytes()))
    }

    /// A name that exists, but not with a record of the type that is asked for, gets no record.
    pub fn reply(&self, answer: &Answer) -> Vec<u8> {
        let (code, record) = match answer {
            Answer::Address(address) => (0, Some((ADDRESS, address.octets().to_vec()))),
            Answer::Name(name) => (0, Some((POINTER, encode_name(name)))),
            Answer::Failure => (2, None),
            Answer::NoSuchName => (3, None),
        };
        let record = record.filter(|&(kind, _)| [kind, ANY].contains(&self.kind));
        let mut reply = self.echo.clone();
        let flags = REPLY | u16::from_be_bytes([reply[2], reply[3]]) & RECURSION_DESIRED | code;
        let header = [flags, 1, record.is_some().into(), 0, 0].map(u16::to_be_bytes);
        reply[2..HEADER].copy_from_slice(header.as_flattened());
        if let Some((kind, data)) = record {
            // The record's name is a pointer to the question's.
            reply.extend([0xc000 | HEADER as u16, kind, INTERNET].map(u16::to_be_bytes).concat());
            reply.extend(SECONDS_TO_LIVE.to_be_bytes());
            reply.extend((data.len() as u16).to_be_bytes());
            reply.extend(data);
        }
        reply
    }
}

fn encode_name(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for label in name.split('.').chain([""]) {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    fn query(name: &str, kind: u8) -> Vec<u8> {
        [&[7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &encode_name(name)[..], &[0, kind, 0, 1]].concat()
    }

    #[test]
    fn a_reply_repeats_its_question_and_has_only_the_type_asked_for() {
        let answer = Answer::Address(Ipv4Addr::new(198, 18, 1, 0));
        for (kind, records) in [(1, 1), (28, 0)] {
            let asked = query("PyPI.org", kind);
            let question = Question::parse(&asked).unwrap();
            let reply = question.reply(&answer);
            assert_eq!(question.name.as_deref(), Some("pypi.org"));
            assert_eq!(reply[..HEADER], [7, 9, 0x85, 0x80, 0, 1, 0, records, 0, 0, 0, 0]);
            assert_eq!(reply[HEADER..asked.len()], asked[HEADER..]);
            assert_eq!(reply.ends_with(&[0, 4, 198, 18, 1, 0]), records == 1);
        }
    }

    #[test]
    fn no_damaged_query_gives_a_name_that_could_change_a_request() {
        let (mut random, mut names) = (Random::new(5), 0);
        for _ in 0..20_000 {
            let mut bytes = query("files.example.org", 1);
            let place = random.below(bytes.len());
            bytes[place] = random.below(256) as u8;
            bytes.truncate(bytes.len() - random.below(2) * random.below(bytes.len()));
            let Some(question) = Question::parse(&bytes) else { continue };
            assert!(question.reply(&Answer::NoSuchName).len() <= bytes.len());
            let name = question.name.inspect(|_| names += 1).unwrap_or_default();
            assert!(name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it)));
        }
        assert!(names > 1000);
    }
}
