//! A guest's read-only image: its layers, mapped side by side.

mod usage;

use std::fs::File;
use std::io;
use std::ops::Range;

use abi::layout::{MAX_IMAGE, PAGE};
use serde::{Deserialize, Serialize};
use thawbox_image::layer_starts;
use thawbox_sys::memory::{Advice, Reservation};

use crate::{Error, Result};

/// The most layers in an image.
pub const MAX_LAYERS: usize = 16;

/// The size of a layer, and the bytes of it that a guest may see. It sees zeros for the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// In bytes, and whole pages.
    pub size: u64,
    /// In order, and whole pages.
    pub used: Vec<Range<u64>>,
}

impl Shape {
    /// A layer of which all is seen.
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

/// Layers that are mapped, for any number of VMs.
pub struct Image {
    /// One for each layer.
    pub shapes: Vec<Shape>,
    /// The same.
    pub files: Vec<File>,
    reservation: Reservation,
    len: u64,
}

impl Image {
    /// Each file has the size that its shape says.
    pub fn map(shapes: Vec<Shape>, files: Vec<File>) -> Result<Self> {
        let map = || {
            let len = Shape::total(&shapes).ok_or(io::ErrorKind::InvalidData)?;
            let mut reservation = Reservation::read_only(len as usize)?;
            for (file, run, position) in runs(&shapes, &files) {
                let place = position as usize..(position + run.end - run.start) as usize;
                reservation.map_file(place, file, run.start)?;
            }
            // Where the file system cannot do this, the guest only takes more faults.
            let _ = reservation.advise_all(Advice::HugePage);
            io::Result::Ok((reservation, len))
        };
        let (reservation, len) = map().map_err(Error::system("map the image"))?;
        Ok(Self { shapes, files, reservation, len })
    }

    /// Each run of bytes that a guest sees: its file, its place there, and its place in the image.
    pub fn runs(&self) -> impl Iterator<Item = (&File, &Range<u64>, u64)> {
        runs(&self.shapes, &self.files)
    }

    /// In bytes. It is whole pages.
    pub fn size(&self) -> u64 {
        self.len
    }

    pub(crate) fn span(&self) -> (*const u8, u64) {
        (self.reservation.as_ptr(), self.len)
    }
}

fn runs<'a>(
    shapes: &'a [Shape],
    files: &'a [File],
) -> impl Iterator<Item = (&'a File, &'a Range<u64>, u64)> {
    let starts = layer_starts(shapes.iter().map(|shape| shape.size));
    files.iter().zip(shapes).zip(starts).flat_map(|((file, shape), start)| {
        let runs = shape.used.iter().filter(|run| !run.is_empty());
        runs.map(move |run| (file, run, start + run.start))
    })
}
