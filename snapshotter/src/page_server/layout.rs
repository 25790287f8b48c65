//! Where a VM has mapped the parts of its memory file.

use std::ops::Range;

use serde::Deserialize;

use crate::page_set::PageSet;
use crate::{PAGE_SIZE, Pages, bytes};

/// Firecracker has no others.
const PAGE_SIZES: [usize; 2] = [PAGE_SIZE, 2 << 20];

/// A region in Firecracker's words.
#[derive(Deserialize)]
pub struct Described {
    base_host_virt_addr: usize,
    size: usize,
    offset: usize,
    page_size: Option<usize>,
    /// The older name. It is in bytes too.
    page_size_kib: Option<usize>,
}

/// A frame is one of the VM's own pages, which may be huge. Frames are numbered from the region's
/// start, and pages from the file's.
pub struct Region {
    address: usize,
    pages: Pages,
    pub frame_size: usize,
    pub placed: PageSet,
    /// The frames that the VM has given back. They are zeros from then on.
    pub removed: PageSet,
}

impl Region {
    pub fn frames(&self) -> Range<u32> {
        0..self.pages.len() as u32 / self.pages_per_frame()
    }

    pub fn pages_per_frame(&self) -> u32 {
        (self.frame_size / PAGE_SIZE) as u32
    }

    pub fn first_page_of(&self, frame: u32) -> u32 {
        self.pages.start + frame * self.pages_per_frame()
    }

    pub fn frame_of(&self, page: u32) -> Option<u32> {
        self.pages.contains(&page).then(|| (page - self.pages.start) / self.pages_per_frame())
    }

    pub fn addresses(&self, frames: Range<u32>) -> Range<usize> {
        let address = |frame| self.address + frame as usize * self.frame_size;
        address(frames.start)..address(frames.end)
    }

    pub fn frame_at(&self, address: usize) -> Option<u32> {
        let is_inside = self.addresses(self.frames()).contains(&address);
        is_inside.then(|| ((address - self.address) / self.frame_size) as u32)
    }

    /// The frames that lie wholly in `addresses`.
    pub fn frames_in(&self, addresses: Range<usize>) -> Range<u32> {
        let all = self.addresses(self.frames());
        let offset = |address: usize| address.clamp(all.start, all.end) - all.start;
        offset(addresses.start).div_ceil(self.frame_size) as u32
            ..(offset(addresses.end) / self.frame_size) as u32
    }
}

/// Accepts regions that lie in a file of this many pages, and apart from each other.
pub fn check(mut described: Vec<Described>, pages: u32) -> Result<Vec<Region>, String> {
    described.sort_by_key(|it| it.base_host_virt_addr);
    let (mut regions, mut free, mut room) = (Vec::new(), 0, bytes(pages));
    for Described { base_host_virt_addr: address, size, offset, page_size, page_size_kib } in
        described
    {
        // Releases that say neither have no huge pages.
        let frame_size = page_size.or(page_size_kib).unwrap_or(PAGE_SIZE);
        if !PAGE_SIZES.contains(&frame_size) {
            return Err(format!("a page size of {frame_size} bytes is not known"));
        }
        let is_aligned =
            (address | size).is_multiple_of(frame_size) && offset.is_multiple_of(PAGE_SIZE);
        if size == 0 || !is_aligned {
            return Err(format!("the region at {address:#x} is not whole pages"));
        }
        if offset.saturating_add(size) > bytes(pages) || size > room {
            let len = bytes(pages);
            return Err(format!(
                "it needs more than the memory file's {len} bytes; is that its own?"
            ));
        }
        let end = address.checked_add(size).filter(|_| address >= free);
        free = end.ok_or_else(|| format!("the region at {address:#x} overlaps another"))?;
        room -= size;
        let [placed, removed] = [(); 2].map(|()| PageSet::new((size / frame_size) as u32));
        let pages = (offset / PAGE_SIZE) as u32..((offset + size) / PAGE_SIZE) as u32;
        regions.push(Region { address, pages, frame_size, placed, removed });
    }
    if regions.is_empty() { Err("it lists no region".into()) } else { Ok(regions) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE: usize = 2 << 20;

    fn region(address: usize, size: usize, offset: usize, page_size: usize) -> Described {
        let (base_host_virt_addr, page_size) = (address, Some(page_size));
        Described { base_host_virt_addr, size, offset, page_size, page_size_kib: None }
    }

    #[test]
    fn only_whole_huge_pages_are_removed() {
        let regions = check(vec![region(HUGE, 3 * HUGE, PAGE_SIZE, HUGE)], 2000).unwrap();
        assert_eq!(regions[0].frames_in(HUGE + PAGE_SIZE..usize::MAX), 1..3);
        assert!(regions[0].frames_in(0..2 * HUGE - PAGE_SIZE).is_empty());
        assert_eq!([0, 512, 513].map(|page| regions[0].frame_of(page)), [None, Some(0), Some(1)]);
    }

    #[test]
    fn impossible_regions_are_named() {
        let last = usize::MAX - 4095;
        for (described, complaint) in [
            (vec![], "no region"),
            (vec![region(0, 4096, 0, 4)], "page size of 4 bytes"),
            (vec![region(0, 0, 0, 4096)], "whole pages"),
            (vec![region(4096, HUGE, 0, HUGE)], "whole pages"),
            (vec![region(0, 4096, last, 4096)], "more than the memory file"),
            (vec![region(last, 4096, 0, 4096)], "overlaps"),
            (vec![region(4096, 4096, 0, 4096), region(0, 8192, 4096, 4096)], "overlaps"),
        ] {
            let error = check(described, 1024).err().unwrap();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
