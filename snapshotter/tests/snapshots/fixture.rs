//! Snapshots with known contents, and ways to reach restored memory.
#![allow(unsafe_code, reason = "restored memory is reached through its raw address")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Memory, Mode, PAGE_SIZE, Snapshot};

pub const STATE: &[u8] = b"registers";
/// Enough pages that `Mode::Auto` does not copy them.
pub const LARGE: u32 = 2048;

pub struct Fixture {
    pub folder: TempDir,
    pub path: PathBuf,
    pub memory: Vec<u8>,
}

impl Fixture {
    pub fn new(pages: u32, working_set: &[u32]) -> Self {
        Self::of(pattern(pages), working_set)
    }

    pub fn of(memory: Vec<u8>, working_set: &[u32]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("test.snap");
        Snapshot::create(&path, &memory, STATE, working_set).unwrap();
        Self { folder, path, memory }
    }

    pub fn open(&self) -> Snapshot {
        Snapshot::open(&self.path).unwrap()
    }

    pub fn flat_path(&self) -> PathBuf {
        self.folder.path().join("test.snap.flat")
    }

    pub fn page(&self, page: u32) -> &[u8] {
        &self.memory[page as usize * PAGE_SIZE..][..PAGE_SIZE]
    }

    /// Where in the file a page is stored.
    pub fn offset_of(&self, page: u32) -> u64 {
        let file = std::fs::read(&self.path).unwrap();
        (file.chunks(PAGE_SIZE).position(|p| p == self.page(page)).unwrap() * PAGE_SIZE) as u64
    }
}

/// Memory in which each fifth page (4, 9, ...) is zero, and no other two pages are alike.
pub fn pattern(pages: u32) -> Vec<u8> {
    let word = |page: u32| if page % 5 == 4 { 0 } else { (page + 1).wrapping_mul(0x9E37_79B1) };
    (0..pages)
        .map(|page| word(page).to_le_bytes().repeat(PAGE_SIZE / 4))
        .collect::<Vec<_>>()
        .concat()
}

pub fn flip(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

pub fn truncate(path: &Path, len: u64) {
    File::options().write(true).open(path).unwrap().set_len(len).unwrap();
}

pub fn contents(memory: &Memory) -> Vec<u8> {
    // SAFETY: the memory is that long, and no test writes to one while it is being copied.
    unsafe { std::slice::from_raw_parts(memory.as_ptr(), memory.len()) }.to_vec()
}

fn address(memory: &Memory, page: u32) -> *mut u8 {
    assert!((page as usize) < memory.len() / PAGE_SIZE);
    memory.as_ptr().wrapping_add(page as usize * PAGE_SIZE)
}

/// Reads the first byte of a page.
pub fn peek(memory: &Memory, page: u32) -> u8 {
    // SAFETY: the page is inside the memory.
    unsafe { address(memory, page).read_volatile() }
}

/// Writes the first byte of a page.
pub fn poke(memory: &Memory, page: u32, value: u8) {
    // SAFETY: the page is inside the memory.
    unsafe { address(memory, page).write_volatile(value) }
}

/// Reads a page from kernel mode, as KVM does.
pub fn read_in_kernel(memory: &Memory, page: u32) -> io::Result<Vec<u8>> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: the page is inside the memory, and the kernel only reads it.
    if unsafe { libc::write(writer.as_raw_fd(), address(memory, page).cast(), PAGE_SIZE) } < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(writer);
    let mut data = Vec::new();
    io::Read::read_to_end(&mut &reader, &mut data)?;
    Ok(data)
}

/// A page that is not zero, differs for each `seed`, and does not compress.
pub fn noise(seed: u32) -> [u8; PAGE_SIZE] {
    let mut page = [0; PAGE_SIZE];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut page);
    page
}

/// A draft over `parent` in which each of `pages` is the noise of its number.
pub fn layer(parent: &Snapshot, pages: impl IntoIterator<Item = u32>) -> Draft<'_> {
    Draft::new(parent.len()).parent(parent).pages(pages, |page, data| {
        data.copy_from_slice(&noise(page));
        Ok(())
    })
}

/// The memory that [`layer`] gives over one that holds `parent`.
pub fn layered(parent: &[u8], pages: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let mut memory = parent.to_vec();
    for page in pages {
        memory[page as usize * PAGE_SIZE..][..PAGE_SIZE].copy_from_slice(&noise(page));
    }
    memory
}

pub fn layer_path(folder: impl AsRef<Path>, of: &Snapshot) -> PathBuf {
    folder.as_ref().join(format!("{}.layer", of.id()))
}

pub fn restored(snapshot: &Snapshot, mode: Mode) -> Vec<u8> {
    contents(&snapshot.restore(mode).unwrap())
}

/// The names in a folder, in order.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let name = |entry: io::Result<std::fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|it| name(it).unwrap()));
    names.sort();
    names
}

/// Drops a file from the page cache, if it is on a disk.
pub fn evict(path: &Path) {
    rustix::fs::fadvise(File::open(path).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

pub fn discard(memory: &Memory, page: u32) {
    let advice = rustix::mm::Advice::LinuxDontNeed;
    // SAFETY: the page is inside the memory, to which no reference exists.
    unsafe { rustix::mm::madvise(address(memory, page).cast(), PAGE_SIZE, advice) }.unwrap();
}
