//! Gzip as `gzip -d` reads it: any number of members, and then perhaps the zeros that pad a block.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

/// `None` after the last member.
pub struct Gunzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Gunzip<R> {
    pub fn new(input: R) -> Self {
        Self(Some(GzDecoder::new(input)))
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(into)? {
                0 if !into.is_empty() => {}
                len => return Ok(len),
            }
            let has_more = skip_padding(member.get_mut())?;
            self.0 = self.0.take().filter(|_| has_more).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}

/// Says whether anything follows. Zeros without end are left for the decoder to refuse.
fn skip_padding(input: &mut impl BufRead) -> io::Result<bool> {
    let mut input = input.take(16 << 20);
    while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        input.consume(zeros);
    }
    Ok(!input.into_inner().fill_buf()?.is_empty())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn members_join_and_padding_is_passed_over() {
        let member = |text: &'static [u8]| GzEncoder::new(text, Compression::fast());
        let read = |tail: &'static [u8]| {
            let input = io::BufReader::new(member(b"a").chain(member(b"b")).chain(tail));
            io::read_to_string(Gunzip::new(input)).ok()
        };
        assert_eq!([read(b""), read(&[0; 10_000])], [Some("ab".into()), Some("ab".into())]);
        assert_eq!(read(b"\0junk"), None);
    }
}
