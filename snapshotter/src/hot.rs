//! Replaces the hot pages of a file mapping, those that a typical run writes, by private copies.
//! A copy that waits for the write costs a guest two faults, and several times as long.
//!
//! A block that is rich in such pages is copied whole, into a huge page, and the others page by
//! page. The price is that copies are not shared, so a process may hold only so many.

use std::collections::BTreeMap;
use std::fs::File;
use std::iter;
use std::os::unix::fs::FileExt;
use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex};
use std::thread::{self, ScopedJoinHandle};

use thawbox_sys::cores::{self, Core, make_way};

use crate::budget::{Allowance, COPIED_PAGES};
use crate::format::{Base, Reader};
use crate::mapping::{BLOCK_PAGES, Mapping};
use crate::{Error, Pages, Result, bytes, lock, spare};

/// The hot pages that make a block as quick to copy whole as page by page.
const LEAST_HOT_PAGES: usize = 96;
/// Reading this many zero pages costs less than another system call.
const BRIDGED_PAGES: u32 = 4;
/// The copying that makes a thread worth its start.
const BLOCKS_PER_THREAD: usize = 4;
/// More would only share the same bandwidth.
const MOST_THREADS: usize = 4;

pub static HAS_HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| {
    let setting = std::fs::read("/sys/kernel/mm/transparent_hugepage/enabled");
    setting.is_ok_and(|setting| !setting.trim_ascii_end().ends_with(b"[never]"))
});

type Source<'a> = (&'a File, &'a Base);

/// What the caller does while a further thread begins the copying, if it has a core for that.
pub type Meanwhile<'a> = Option<&'a mut dyn FnMut()>;

/// What one restore has copied.
#[derive(Default)]
pub struct Copies {
    allowances: Vec<Allowance>,
    /// The first page of each block that is copied whole, and whether that got a [`spare`] page.
    blocks: BTreeMap<u32, bool>,
    /// The hot pages that lie in the copies.
    pub hot_pages: u64,
}

impl Copies {
    /// Copies from `flat`, the flat copy of `base`, into `mapping`, which maps it and is unused.
    pub fn make(
        reader: &Reader,
        (flat, base): Source,
        mapping: &mut Mapping,
        meanwhile: Meanwhile,
    ) -> Result<Self> {
        let mut copies = Self::default();
        copies.copy_blocks(reader, (flat, base), mapping, meanwhile)?;
        let is_left = |page: &u32| !copies.blocks.contains_key(&(page - page % BLOCK_PAGES));
        let rest = hot_pages(reader).iter().copied().filter(is_left);
        copies.copy_pages(rest.filter(|&page| base.covers(page)).collect(), mapping);
        Ok(copies)
    }

    /// Gives their huge pages to later restores.
    pub fn recycle(self, mut mapping: Mapping) {
        for start in self.blocks.into_keys() {
            spare::keep(&mut mapping, start..start + BLOCK_PAGES);
        }
    }

    fn copy_pages(&mut self, mut pages: Vec<u32>, mapping: &Mapping) {
        let Some(allowance) = COPIED_PAGES.take(pages.len()) else { return };
        self.allowances.push(allowance);
        pages.sort_unstable();
        for run in pages.chunk_by(|&a, &b| a + 1 == b) {
            // Before Linux 5.14, each page is copied only when it is written.
            if mapping.copy_now(run[0]..run[0] + run.len() as u32).is_err() {
                return;
            }
            self.hot_pages += run.len() as u64;
        }
    }

    fn copy_blocks(
        &mut self,
        reader: &Reader,
        source: Source,
        mapping: &mut Mapping,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        for (block, hot_pages) in hottest_first(reader).into_iter().filter(|_| *HAS_HUGE_PAGES) {
            let Some(allowance) = COPIED_PAGES.take(block.len()) else { break };
            self.allowances.push(allowance);
            self.hot_pages += hot_pages as u64;
            mapping.make_anonymous(block.clone())?;
            self.blocks.insert(block.start, spare::take(mapping, block)?);
        }

        let starts = (0..).step_by(BLOCK_PAGES as usize);
        let blocks = starts.zip(mapping.as_mut_slice().chunks_mut(bytes(BLOCK_PAGES)));
        let chosen = &self.blocks;
        let blocks = Mutex::new(blocks.filter(|(start, _)| chosen.contains_key(start)));
        let copy = || {
            let mut rest = iter::from_fn(|| lock(&blocks).next());
            rest.try_for_each(|(start, block)| {
                copy_block(reader, source, (start, chosen[&start]), block)
            })
        };
        let meanwhile = meanwhile.filter(|_| !chosen.is_empty());
        let threads = threads_for(chosen.len()).max(1 + usize::from(meanwhile.is_some()));
        thread::scope(|scope| {
            // Whatever a thread that cannot start would have copied, the others do.
            let start = |_| {
                let busy = Core::current();
                let help = move || {
                    busy.leave();
                    copy()
                };
                thread::Builder::new().spawn_scoped(scope, help).inspect(|_| make_way()).ok()
            };
            let others = Vec::from_iter((1..threads).filter_map(start));
            meanwhile.into_iter().for_each(|work| work());
            let ended = |it: ScopedJoinHandle<_>| it.join().unwrap_or_else(|it| resume_unwind(it));
            copy().and(others.into_iter().try_for_each(ended))
        })
    }
}

fn hot_pages(reader: &Reader) -> &[u32] {
    let (working_set, written) = (&reader.manifest.working_set, &reader.manifest.written);
    if written.is_empty() { working_set } else { written }
}

fn threads_for(blocks: usize) -> usize {
    match blocks / BLOCKS_PER_THREAD {
        0 | 1 => 1,
        worth => worth.min(cores::allowed() as usize).min(MOST_THREADS),
    }
}

fn copy_block(
    reader: &Reader,
    (flat, base): Source,
    (start, was_used): (u32, bool),
    block: &mut [u8],
) -> Result<()> {
    let clear = |gap: &mut [u8]| was_used.then(|| gap.fill(0));
    let mut done = 0;
    for run in stored_runs(reader, start..(start + BLOCK_PAGES).min(base.pages))? {
        let place = bytes(run.start - start)..bytes(run.end - start);
        clear(&mut block[done..place.start]);
        done = place.end;
        let read = flat.read_exact_at(&mut block[place], bytes(run.start) as u64);
        read.map_err(Error::file("read the flat copy of", &reader.path))?;
    }
    clear(&mut block[done..]);
    Ok(())
}

/// The pages that a restore from a flat copy, and then a typical run, will need, in order.
pub fn busy_pages(reader: &Reader) -> Vec<u32> {
    let blocks = hottest_first(reader).into_iter().take(COPIED_PAGES.most / BLOCK_PAGES as usize);
    let mut pages = Vec::from_iter(blocks.flat_map(|(block, _)| block));
    pages.extend(&reader.manifest.working_set);
    pages.sort_unstable();
    pages.dedup();
    pages
}

/// The whole blocks that are worth copying, each with its number of hot pages.
fn hottest_first(reader: &Reader) -> Vec<(Pages, usize)> {
    let mut counts = vec![0; (reader.manifest.pages / BLOCK_PAGES) as usize];
    for page in hot_pages(reader) {
        counts.get_mut((page / BLOCK_PAGES) as usize).into_iter().for_each(|count| *count += 1);
    }
    let blocks = (0..).step_by(BLOCK_PAGES as usize).map(|start| start..start + BLOCK_PAGES);
    let mut hot = Vec::from_iter(blocks.zip(counts).filter(|&(_, count)| count >= LEAST_HOT_PAGES));
    hot.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    hot
}

/// Runs that cover every page of `block` that is not zero.
fn stored_runs(reader: &Reader, block: Pages) -> Result<Vec<Pages>> {
    let mut runs = Vec::<Pages>::new();
    for extent in reader.extents_in(block.clone())? {
        let (start, end) = (extent.pages.start.max(block.start), extent.pages.end.min(block.end));
        match runs.last_mut() {
            Some(last) if start <= last.end + BRIDGED_PAGES => last.end = end,
            _ => runs.push(start..end),
        }
    }
    Ok(runs)
}
