//! Files put together from `docs/snapshot-format.md` alone, so that a lie can have a right checksum.

use tempfile::TempDir;
use thawbox_snapshotter::{Mode, PAGE_SIZE, Result, Snapshot};

use crate::damage::restore_whole;
use crate::fixture::restored;

const PAGE: [u8; PAGE_SIZE] = [7; PAGE_SIZE];

/// A memory of four pages, and one chunk.
struct Forgery {
    flags: u32,
    own_pages: u32,
    stored: Vec<u8>,
    chunk_pages: u16,
    encoding: u16,
    /// First page, first slot, count and layer.
    extents: Vec<(u32, u32, u16, u16)>,
    fingerprinted: [u8; PAGE_SIZE],
    gap: usize,
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn compress(data: &[u8]) -> Vec<u8> {
    let mut room = vec![0; lz4_flex::block::get_maximum_output_size(data.len())];
    let len = lz4_flex::block::compress_into(data, &mut room).unwrap();
    room[..len].to_vec()
}

impl Forgery {
    /// Pages 1 and 3 are the chunk's only page.
    fn honest() -> Self {
        Self {
            flags: 1,
            own_pages: 2,
            stored: compress(&PAGE),
            chunk_pages: 1,
            encoding: 1,
            extents: vec![(1, 0, 1, 0), (3, 0, 1, 0)],
            fingerprinted: PAGE,
            gap: 0,
        }
    }

    fn open(&self, folder: &TempDir) -> Result<Snapshot> {
        let mut file = vec![0; PAGE_SIZE + self.gap];
        let mut part = |data: &[u8]| {
            let place = words(&[file.len() as u32, 0, data.len() as u32]);
            file.extend(data);
            [&blake3::hash(data).as_bytes()[..], &place].concat()
        };
        let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
        let chunk =
            [part(&self.stored), words(&[halves(self.chunk_pages, self.encoding)])].concat();
        let fingerprints =
            part(&[&blake3::hash(&self.fingerprinted).as_bytes()[..8], &[0; 120]].concat());
        let table = part(&chunk);
        let extent = |&(page, slot, count, layer): &_| words(&[page, slot, halves(count, layer)]);
        let map = part(&Vec::from_iter(self.extents.iter().flat_map(extent)));

        let overview = [words(&[4, self.flags, self.own_pages, 1]), fingerprints].concat();
        let sections = [(1, overview), (5, [map, words(&[0])].concat()), (6, table)];
        let manifest =
            sections.map(|(tag, body)| [words(&[tag, body.len() as u32]), body].concat());
        let manifest = manifest.concat();
        file.extend(&manifest);
        let fields = words(&[1, manifest.len() as u32, file.len() as u32, 0]);
        let fields = [&b"THAWSNAP"[..], &fields].concat();
        file[..24].copy_from_slice(&fields);
        file[24..56].copy_from_slice(blake3::hash(&[fields, manifest].concat()).as_bytes());

        let path = folder.path().join("forged.snap");
        std::fs::write(&path, file).unwrap();
        Snapshot::open(path)
    }
}

pub fn a_file_made_from_the_specification_is_read() {
    let folder = TempDir::new().unwrap();
    let snapshot = Forgery::honest().open(&folder).unwrap();
    snapshot.verify().unwrap();
    assert!(restored(&snapshot, Mode::Auto) == [[0; PAGE_SIZE], PAGE].concat().repeat(2));
}

pub fn contradictions_are_named() {
    let (folder, honest) = (TempDir::new().unwrap(), Forgery::honest);
    let placing = |extent| Forgery { extents: vec![(1, 0, 1, 0), extent], ..honest() };
    for (forgery, words) in [
        (Forgery { flags: 2, ..honest() }, "newer release (flags 2)"),
        (Forgery { encoding: 2, ..honest() }, "newer release (chunk encoding 2)"),
        (Forgery { encoding: 0, ..honest() }, "a chunk's size is out of range"),
        (Forgery { chunk_pages: 17, ..honest() }, "a chunk's size is out of range"),
        (Forgery { chunk_pages: 2, ..honest() }, "does not decompress to 8192 bytes"),
        (Forgery { stored: vec![0xFF; 99], ..honest() }, "does not decompress"),
        (Forgery { own_pages: 1, ..honest() }, "counts of pages do not match"),
        (Forgery { own_pages: 5, ..honest() }, "counts more pages than it has"),
        (Forgery { fingerprinted: [8; PAGE_SIZE], ..honest() }, "does not match its fingerprint"),
        (Forgery { gap: 1, ..honest() }, "leave a gap"),
        (placing((1, 0, 1, 0)), "extents overlap"),
        (placing((4, 0, 1, 0)), "an extent is out of range"),
        (placing((3, 0, 1, 1)), "an extent names no layer"),
        (placing((3, 1, 1, 0)), "an empty slot"),
        (placing((3, 16, 1, 0)), "past the last chunk"),
    ] {
        let message = forgery.open(&folder).and_then(|it| it.verify()).unwrap_err().to_string();
        assert!(message.contains(words), "{words}: {message}");
    }
}

pub fn a_decompression_bomb_is_an_error(mode: Mode) {
    let folder = TempDir::new().unwrap();
    let bomb =
        Forgery { stored: compress(&vec![7; 8 << 20]), chunk_pages: 16, ..Forgery::honest() };
    let message = restore_whole(&bomb.open(&folder).unwrap(), mode).unwrap_err().to_string();
    assert!(message.contains("does not decompress to 65536 bytes"), "{message}");
}
