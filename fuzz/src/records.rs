//! The form of a structured input: records that each start with a letter, with `~|~` between them.
//!
//! Nothing in it gives a length, so a mutation that inserts or removes bytes changes one record
//! only. Any bytes are valid: an unknown letter is skipped, and a field that is missing is zero.

const SEPARATOR: &[u8] = b"~|~";

/// What follows a record's letter. Numbers are little-endian.
#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn u8(&mut self) -> u8 {
        u8::from_le_bytes(self.array())
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    /// The bytes up to the next line feed.
    pub fn line(&mut self) -> &'a [u8] {
        let line = self.0.split(|&byte| byte == b'\n').next().unwrap_or_default();
        self.0 = self.0.get(line.len() + 1..).unwrap_or_default();
        line
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    /// Takes a `u16` offset, and writes the rest over `bytes` from there.
    pub fn overwrite(mut self, bytes: &mut [u8]) {
        let offset = self.u16().into();
        bytes.iter_mut().skip(offset).zip(self.0).for_each(|(old, new)| *old = *new);
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.0.split_off_first().copied().unwrap_or(0))
    }
}

/// Each record's letter and fields.
pub fn records(mut input: &[u8]) -> Vec<(u8, Fields<'_>)> {
    let mut records = Vec::new();
    while !input.is_empty() {
        // Slices are compared by a call that libFuzzer traces, which is slow for every byte.
        let is_end = |&at: &usize| input[at] == SEPARATOR[0] && input[at..].starts_with(SEPARATOR);
        let end = (0..input.len()).find(is_end).unwrap_or(input.len());
        records.extend(input[..end].split_first().map(|(&letter, rest)| (letter, Fields(rest))));
        input = input.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    records
}

/// The fields of the records that have this letter.
pub fn named<'a>(records: &[(u8, Fields<'a>)], letter: u8) -> impl Iterator<Item = Fields<'a>> {
    records.iter().filter(move |record| record.0 == letter).map(|record| record.1)
}

/// Has each record with this letter [overwrite](Fields::overwrite) a part of `bytes`.
pub fn patch(records: &[(u8, Fields)], letter: u8, bytes: &mut [u8]) {
    named(records, letter).for_each(|fields| fields.overwrite(bytes));
}

/// One record of a seed. Records are joined by concatenation.
pub fn record(letter: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[letter][..], &fields.concat(), SEPARATOR].concat()
}

/// The bytes of some `u32` fields.
pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
