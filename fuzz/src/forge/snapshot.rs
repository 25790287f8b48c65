//! Snapshot files, put together from `docs/snapshot-format.md` and none of the writer's code.
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `O` | `u32` pages, `u32` flags | The overview |
//! | `C` | `u16` pages, `u16` encoding, bytes | A chunk, as it is stored |
//! | `F` | `u8` is compressed, a byte for each page | A chunk of filled pages |
//! | `N` | `u16` | So many copies of the last chunk |
//! | `M` | `u32` number, extents | A map |
//! | `S` | `u32` tag, body | Any section |
//! | `B` | `u32` pages, changed pages | The last layer is the base |
//! | `L` | | What came before is a layer, to which every later file links |
//! | `1`, `2`, `3` | A patch | To the chunk table, manifest or header, before it is hashed |
//! | `4` | A patch | To the finished file |

use thawbox_snapshotter::PAGE_SIZE;

use crate::records::{Fields, named, patch, record, records, words};

const MAX_FILES: usize = 4;
/// More than one table lists.
const MAX_CHUNKS: usize = 300;
/// Past this, a file gets no more chunks.
const MAX_BYTES: usize = 256 << 10;

pub struct File {
    pub id: blake3::Hash,
    pub bytes: Vec<u8>,
}

/// The layers, and then the snapshot. Each has `state`, unless that is empty.
pub fn files(input: &[u8], state: &[u8]) -> Vec<File> {
    let mut files = Vec::new();
    for records in records(input).split(|(letter, _)| *letter == b'L').take(MAX_FILES) {
        files.push(file(records, state, &files));
    }
    files
}

/// A map's record for a seed. An extent is its first page, first slot, count and file.
pub fn map(number: u32, extents: &[(u32, u32, u32, u32)]) -> Vec<u8> {
    let encode = |&(page, slot, count, file): &_| words(&[page, slot, count | file << 16]);
    record(b'M', &[&words(&[number]), &Vec::from_iter(extents.iter().flat_map(encode))])
}

fn file(records: &[(u8, Fields)], state: &[u8], layers: &[File]) -> File {
    let mut bytes = vec![0; PAGE_SIZE];
    let mut part = |data: &[u8]| {
        let place = words(&[bytes.len() as u32, 0, data.len() as u32]);
        bytes.extend(data);
        [&blake3::hash(data).as_bytes()[..], &place].concat()
    };
    let chunks = chunks(records);
    let list = |it: &Chunk| [part(&it.stored), words(&[it.pages | it.encoding << 16])].concat();
    let mut table = Vec::from_iter(chunks.iter().flat_map(list));
    patch(records, b'1', &mut table);
    let fingerprints = part(&Vec::from_iter(chunks.iter().flat_map(|it| it.fingerprints)));
    let tables = Vec::from_iter(table.chunks(256 * 48).flat_map(&mut part));

    let (mut maps, mut counts) = (Vec::new(), vec![0; 1 + layers.len()]);
    for mut fields in named(records, b'M') {
        let number = fields.u32();
        maps.extend([part(fields.rest()), words(&[number])].concat());
        while !fields.rest().is_empty() {
            let (_page_and_slot, count, file) = (fields.u64(), fields.u16(), fields.u16());
            counts.get_mut(usize::from(file)).into_iter().for_each(|it| *it += u32::from(count));
        }
    }
    let link = |(layer, &count): (&File, _)| [&layer.id.as_bytes()[..], &words(&[count])].concat();
    let links = layers.iter().zip(&counts[1..]).flat_map(link).collect();
    let overview = named(records, b'O').map(|mut fields| {
        let numbers = [fields.u32(), fields.u32(), counts[0], chunks.len() as u32];
        (1, [&words(&numbers)[..], &fingerprints].concat())
    });
    let base = named(records, b'B').zip(layers.last());
    let base = base.map(|(it, layer)| (1 << 31 | 7, [layer.id.as_bytes(), it.rest()].concat()));
    let sections = (overview.chain([(2, state.into()), (4, links), (5, maps), (6, tables)]))
        .chain(base)
        .chain(named(records, b'S').map(|mut fields| (fields.u32(), fields.rest().into())))
        .filter(|(_, body)| !body.is_empty());
    let encode = |(tag, body): (u32, Vec<u8>)| [words(&[tag, body.len() as u32]), body].concat();
    seal(records, bytes, sections.flat_map(encode).collect())
}

fn seal(records: &[(u8, Fields)], mut bytes: Vec<u8>, mut manifest: Vec<u8>) -> File {
    patch(records, b'2', &mut manifest);
    bytes.extend(&manifest);
    let lengths = words(&[1, manifest.len() as u32, bytes.len() as u32, 0]);
    let mut header = [&b"THAWSNAP"[..], &lengths].concat();
    patch(records, b'3', &mut header);
    let id = blake3::Hasher::new().update(&header).update(&manifest).finalize();
    bytes[..56].copy_from_slice(&[&header[..], id.as_bytes()].concat());
    patch(records, b'4', &mut bytes);
    File { id, bytes }
}

#[derive(Clone)]
struct Chunk {
    pages: u32,
    encoding: u32,
    stored: Vec<u8>,
    fingerprints: [u8; 16 * 8],
}

fn chunks(records: &[(u8, Fields)]) -> Vec<Chunk> {
    let (mut chunks, mut len) = (Vec::<Chunk>::new(), 0);
    for &(letter, mut fields) in records {
        let (chunk, copies) = match (letter, chunks.last()) {
            _ if len > MAX_BYTES => break,
            (b'C', _) => (Chunk::new(fields.u16(), fields.u16(), fields.rest().into()), 1),
            (b'F', _) => (Chunk::filled(fields.u8() & 1 != 0, fields.rest()), 1),
            (b'N', Some(last)) => (last.clone(), fields.u16().into()),
            _ => continue,
        };
        let room = (MAX_CHUNKS - chunks.len()).min(MAX_BYTES / chunk.stored.len().max(1));
        len += copies.min(room) * chunk.stored.len();
        chunks.extend(std::iter::repeat_n(chunk, copies.min(room)));
    }
    chunks
}

impl Chunk {
    fn new(pages: u16, encoding: u16, stored: Vec<u8>) -> Self {
        let mut room = vec![0; usize::from(pages.min(16)) * PAGE_SIZE];
        let is_packed = encoding == 1 && lz4_flex::decompress_into(&stored, &mut room).is_ok();
        let (data, mut fingerprints) = (if is_packed { &room } else { &stored }, [0; _]);
        for (fingerprint, page) in fingerprints.chunks_mut(8).zip(data.chunks(PAGE_SIZE)) {
            fingerprint.copy_from_slice(&blake3::hash(page).as_bytes()[..8]);
        }
        Self { pages: pages.into(), encoding: encoding.into(), stored, fingerprints }
    }

    fn filled(is_compressed: bool, fills: &[u8]) -> Self {
        let pages = Vec::from_iter(fills.iter().take(17).map(|&fill| [fill; PAGE_SIZE]));
        let data = pages.as_flattened();
        let stored = if is_compressed { compress(data) } else { data.into() };
        Self::new(pages.len() as u16, is_compressed.into(), stored)
    }
}

pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut room = vec![0; lz4_flex::block::get_maximum_output_size(data.len())];
    let len = lz4_flex::compress_into(data, &mut room).expect("there is room for the worst case");
    room[..len].to_vec()
}
