//! A guest's read-only image: its layers, mapped side by side.

#![allow(unsafe_code, reason = "files are mapped over a reserved range")]

use std::fs::File;
use std::io;
use std::ops::Range;

use abi::layout::{MAX_IMAGE, PAGE};
use memmap2::{Advice, MmapMut, MmapRaw};
use rustix::mm::{self, MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};
use thawbox_image::{LAYER_ALIGNMENT, layer_starts};

use crate::{Error, Result};

/// The most layers in an image.
pub const MAX_LAYERS: usize = 16;

/// The size of a layer, and the bytes of it that a guest may see. It sees zeros for the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub size: u64,
    pub used: Vec<Range<u64>>,
}

impl Shape {
    pub fn whole(size: u64) -> Self {
        Self { size, used: Vec::from_iter(Some(0..size)) }
    }

    /// The length of an image of such layers, if they make one.
    pub fn total(shapes: &[Self]) -> Option<u64> {
        let is_sound = |Self { size, used }: &Self| {
            let mut edges = used.iter().flat_map(|run| [run.start, run.end]).chain([*size]);
            edges.clone().is_sorted() && edges.all(|edge| edge.is_multiple_of(PAGE))
        };
        let starts = layer_starts(shapes.iter().map(|shape| shape.size));
        let total = starts[shapes.len().checked_sub(1)?].checked_add(shapes.last()?.size)?;
        let fits = (1..=MAX_IMAGE).contains(&total) && shapes.len() <= MAX_LAYERS;
        (fits && shapes.iter().all(is_sound)).then_some(total)
    }
}

pub struct Image {
    pub shapes: Vec<Shape>,
    pub files: Vec<File>,
    /// Longer than the image, so that an aligned range fits.
    reservation: MmapRaw,
    offset: usize,
    len: u64,
}

impl Image {
    /// Each file has the size that its shape says.
    pub fn map(shapes: Vec<Shape>, files: Vec<File>) -> Result<Self> {
        let failed = || Error::system::<io::Error>("map the image");
        let len =
            Shape::total(&shapes).ok_or_else(|| failed()(io::ErrorKind::InvalidData.into()))?;
        let mut options = memmap2::MmapOptions::new();
        let zeros = options.len((len + LAYER_ALIGNMENT) as usize).no_reserve_swap().map_anon();
        let reservation = MmapRaw::from(zeros.and_then(MmapMut::make_read_only).map_err(failed())?);
        let offset = reservation.as_ptr().align_offset(LAYER_ALIGNMENT as usize);
        let image = Self { shapes, files, reservation, offset, len };

        for (file, run, position) in image.runs() {
            let at = image.as_ptr().wrapping_add(position as usize).cast_mut().cast();
            let (len, flags) = ((run.end - run.start) as usize, MapFlags::SHARED | MapFlags::FIXED);
            // SAFETY: `Shape::total` has checked that the run lies in the reservation, which is ours.
            unsafe { mm::mmap(at, len, ProtFlags::READ, flags, file, run.start) }
                .map_err(|cause| failed()(cause.into()))?;
        }
        // Where the file system cannot do this, the guest only takes more faults.
        let _ = image.reservation.advise(Advice::HugePage);
        Ok(image)
    }

    /// Each run of bytes that a guest sees: its file, its place there, and its place in the image.
    pub fn runs(&self) -> impl Iterator<Item = (&File, &Range<u64>, u64)> {
        let starts = layer_starts(self.shapes.iter().map(|shape| shape.size));
        self.files.iter().zip(&self.shapes).zip(starts).flat_map(|((file, shape), start)| {
            let runs = shape.used.iter().filter(|run| !run.is_empty());
            runs.map(move |run| (file, run, start + run.start))
        })
    }

    pub(super) fn advise(&self, advice: Advice, pages: &Range<u32>) -> io::Result<()> {
        let [start, len] = [pages.start as usize, pages.len()].map(|it| it * PAGE as usize);
        self.reservation.advise_range(advice, self.offset + start, len)
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.reservation.as_ptr().wrapping_add(self.offset)
    }

    /// It is whole pages.
    pub fn len(&self) -> u64 {
        self.len
    }
}
