//! A counted handle to a page.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::num::NonZeroU64;
use core::ops::Range;

use abi::layout::{IMAGE, PAGE, RAM};
use abi::ring::Shared;

use super::frames::{FRAMES, Pool, Priority};
use super::header::references;
use super::{OutOfMemory, PAGE_SIZE, mirror};
use crate::physical::Physical;

/// A frame of RAM, freed with its last handle or mapping, or a read-only page of the image.
///
/// Offsets and ranges must lie within the page.
#[derive(Debug)]
pub struct Page {
    address: NonZeroU64,
    not_send: PhantomData<*const ()>,
}

impl Page {
    /// A new page of zeros.
    pub fn zeroed() -> Result<Page, OutOfMemory> {
        Self::zeroed_with(Priority::Program)
    }

    /// A new page of zeros that the kernel cannot do without.
    pub(crate) fn from_reserve() -> Result<Page, OutOfMemory> {
        Self::zeroed_with(Priority::Heap)
    }

    fn zeroed_with(priority: Priority) -> Result<Page, OutOfMemory> {
        let frame = FRAMES.allocate(Pool::Data, priority)?;
        if !frame.is_fresh {
            Physical.zero(frame.address, PAGE_SIZE);
        }
        Ok(Self::from_address(frame.address))
    }

    /// A new page with the same content.
    pub fn duplicate(&self) -> Result<Page, OutOfMemory> {
        Self::copy_of(self.address.get())
    }

    /// A new page with these bytes.
    pub fn holding(bytes: &[u8; PAGE_SIZE]) -> Result<Page, OutOfMemory> {
        let frame = FRAMES.allocate(Pool::Data, Priority::Program)?;
        Physical.write(frame.address, bytes);
        Ok(Self::from_address(frame.address))
    }

    pub(crate) fn copy_of(address: u64) -> Result<Page, OutOfMemory> {
        let frame = FRAMES.allocate(Pool::Data, Priority::Program)?;
        Physical.copy(address, frame.address, PAGE_SIZE);
        Ok(Self::from_address(frame.address))
    }

    pub(crate) fn address(&self) -> u64 {
        self.address.get()
    }

    /// Takes the content of another page. Panics on a page of the image.
    #[inline]
    pub(crate) fn copy_from(&self, other: &Page) {
        assert!(
            !self.is_image() && self.address != other.address,
            "a copy needs a frame of its own"
        );
        Physical.copy(other.address.get(), self.address.get(), PAGE_SIZE);
    }

    /// Whether every byte is zero.
    pub fn is_zeros(&self) -> bool {
        (0..PAGE).step_by(8).all(|offset| Physical.load(self.address.get() + offset) == 0)
    }

    /// The image's page number `index`, if it has one.
    #[inline]
    pub fn of_image(index: usize) -> Option<Page> {
        (index < super::image().len().div_ceil(PAGE_SIZE))
            .then(|| Self::from_address(mirror::best_address(IMAGE + index as u64 * PAGE)))
    }

    /// The number of this page in the image, unless it is RAM or a [copy](mirror).
    pub fn image_index(&self) -> Option<u32> {
        (self.address.get() < RAM).then(|| ((self.address.get() - IMAGE) / PAGE) as u32)
    }

    /// The number of this page in RAM, unless it is the image's own.
    pub fn ram_index(&self) -> Option<u32> {
        Some((self.address.get().checked_sub(RAM)? / PAGE) as u32)
    }

    /// Whether this is RAM with no other handle or mapping.
    #[inline]
    pub fn is_exclusive(&self) -> bool {
        !self.is_image() && references(self.address.get()).get() == 1
    }

    /// How many handles and mappings it has, unless it is the image's, which are not counted.
    pub fn holders(&self) -> Option<usize> {
        (!self.is_image()).then(|| references(self.address.get()).get() as usize)
    }

    /// Whether this is a page of the image, or a copy that stands in for one.
    #[inline]
    pub fn is_image(&self) -> bool {
        self.address.get() < RAM || mirror::holds(self.address.get())
    }

    /// A number that no other live page has.
    #[inline]
    pub fn id(&self) -> u64 {
        self.address.get() / PAGE
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        Physical.read(self.locate(offset, into.len()), into);
    }

    /// Copies bytes in. Panics on a page of the image.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        assert!(!self.is_image(), "the image is read-only");
        Physical.write(self.locate(offset, from.len()), from);
    }

    /// Clears bytes. Panics on a page of the image.
    pub fn zero(&self, range: Range<usize>) {
        assert!(!self.is_image(), "the image is read-only");
        Physical.zero(self.locate(range.start, range.len()), range.len());
    }

    #[inline]
    fn locate(&self, offset: usize, len: usize) -> u64 {
        assert!(offset <= PAGE_SIZE && len <= PAGE_SIZE - offset, "past the end of a page");
        self.address.get() + offset as u64
    }

    /// Takes over a reference that a page-table entry or the allocator held.
    #[inline]
    pub(crate) fn from_address(address: u64) -> Page {
        Page { address: NonZeroU64::new(address).expect("no page is at 0"), not_send: PhantomData }
    }

    /// Gives the reference away, to a page-table entry.
    #[inline]
    pub(crate) fn into_address(self) -> u64 {
        ManuallyDrop::new(self).address.get()
    }
}

impl Clone for Page {
    #[inline]
    fn clone(&self) -> Self {
        if !self.is_image() {
            references(self.address.get()).update(|count| count.strict_add(1));
        }
        Page { address: self.address, not_send: PhantomData }
    }
}

impl Drop for Page {
    #[inline]
    fn drop(&mut self) {
        if !self.is_image() {
            let count = references(self.address.get());
            if count.replace(count.get() - 1) == 1 {
                FRAMES.free(self.address.get());
            }
        }
    }
}
