//! Small ELF files, for seeds.

pub const EXECUTABLE: u64 = 2;
pub const POSITION_INDEPENDENT: u64 = 3;

const LOAD: u64 = 1;
const DYNAMIC: u64 = 2;
const INTERPRETER: u64 = 3;
const HEADER_SIZE: u64 = 64;
const SEGMENT_SIZE: u64 = 56;

/// A file with code, data that ends in zeros, two libraries and both kinds of search path.
pub fn file(kind: u64, loader: Option<&str>) -> Vec<u8> {
    let (base, count) = (if kind == EXECUTABLE { 0x40_0000 } else { 0 }, 4);
    let names = b"\0libc.so.6\0libm.so.6\0$ORIGIN/../lib\0";
    let loader = loader.map_or(Vec::new(), |path| [path.as_bytes(), &[0]].concat());
    let table_at = HEADER_SIZE + count * SEGMENT_SIZE;
    let names_at = table_at + 6 * 16;
    let loader_at = names_at + names.len() as u64;
    let end = loader_at + loader.len() as u64;

    let identity = [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, kind | 62 << 16 | 1 << 32];
    let header = [base, HEADER_SIZE, 0, HEADER_SIZE << 32 | SEGMENT_SIZE << 48, count];
    let segment = |kind: u64, flags: u64, at: u64, shift: u64, len: u64, zeros: u64| {
        [kind | flags << 32, at, base + at + shift, 0, len, len + zeros, 0x1000]
    };
    let segments = [
        segment(LOAD, 5, 0, 0, end, 0),
        segment(LOAD, 6, table_at, 0x1000, end - table_at, 0x2000),
        segment(DYNAMIC, 6, table_at, 0x1000, names_at - table_at, 0),
        segment(
            if loader.is_empty() { 0 } else { INTERPRETER },
            4,
            loader_at,
            0,
            end - loader_at,
            0,
        ),
    ];
    let (needed, strings, rpath, runpath) = (1, 5, 15, 29);
    let table = [needed, 1, needed, 11, strings, base + names_at, rpath, 21, runpath, 21, 0, 0];
    let words = [&identity[..], &header, segments.as_flattened(), &table].concat();
    let words = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    [&words[..], names, &loader].concat()
}
