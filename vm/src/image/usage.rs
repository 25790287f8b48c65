//! The parts of an image that a typical run reads: found once, and read ahead on a cold start.
//!
//! The image is mapped for huge pages, so each fault that misses the page cache reads megabytes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use abi::layout::PAGE;
use thawbox_sys::memory::Advice;

use super::Image;
use crate::{Error, Result};

/// Use is recorded by the stripe. Each is a kernel mapping, of which a process has only so many.
const STRIPE_PAGES: u32 = 16;
const MOST_STRIPES: u32 = 16384;
/// The kernel cuts a request to read ahead short at a limit that is seldom below this.
const LONGEST_RUN: u32 = 128;
/// Asking about every run would slow each start that is not cold.
const SAMPLED_RUNS: usize = 4;
const PRESENT: u64 = 1 << 63;

impl Image {
    /// Another mapping of the same files, whose [use](Self::used) can be told. A fault maps the
    /// pages around it too, but never past the end of a kernel mapping, so it is cut into stripes.
    pub(crate) fn for_recording(&self) -> Result<Self> {
        let failed = || Error::system::<io::Error>("map the image");
        let files = self.files.iter().map(File::try_clone).collect::<Result<_, _>>();
        let image = Self::map(self.shapes.clone(), files.map_err(failed())?)?;
        for stripe in image.stripes().step_by(2) {
            image.advise(Advice::DontDump, &stripe).map_err(failed())?;
        }
        Ok(image)
    }

    /// The runs of pages that have been touched. Without `/proc` none are known.
    pub(crate) fn used(&self) -> Vec<Range<u32>> {
        let Ok(pagemap) = thawbox_snapshotter::pagemap::open() else { return Vec::new() };
        let is_touched = |stripe: &Range<u32>| {
            let page = self.reservation.as_ptr().addr() as u64 / PAGE + u64::from(stripe.start);
            let mut entries = vec![[0; 8]; stripe.len()];
            pagemap.read_exact_at(entries.as_flattened_mut(), page * 8).is_ok()
                && entries.into_iter().any(|entry| u64::from_ne_bytes(entry) & PRESENT != 0)
        };
        let mut runs = Vec::<Range<u32>>::new();
        for stripe in self.stripes().filter(is_touched) {
            match runs.last_mut() {
                Some(last)
                    if last.end == stripe.start && stripe.end - last.start <= LONGEST_RUN =>
                {
                    last.end = stripe.end;
                }
                _ => runs.push(stripe),
            }
        }
        runs
    }

    /// Starts to read `runs` into the page cache, unless they seem to be there. They may have come
    /// from anywhere.
    pub(crate) fn read_ahead(&self, runs: &[Range<u32>]) {
        let inside = runs.iter().filter(|run| !run.is_empty() && run.end <= self.pages());
        let step = runs.len().div_ceil(SAMPLED_RUNS).max(1);
        let is_cached = |run: &Range<u32>| self.reservation.is_cached(bytes(run.start));
        if !inside.clone().step_by(step).all(is_cached) {
            // Only a hint.
            inside.for_each(|run| _ = self.advise(Advice::WillNeed, run));
        }
    }

    fn advise(&self, advice: Advice, pages: &Range<u32>) -> io::Result<()> {
        self.reservation.advise(bytes(pages.start)..bytes(pages.end), advice)
    }

    fn stripes(&self) -> impl Iterator<Item = Range<u32>> {
        let (pages, width) = (self.pages(), self.pages().div_ceil(MOST_STRIPES).max(STRIPE_PAGES));
        (0..pages).step_by(width as usize).map(move |start| start..pages.min(start + width))
    }

    fn pages(&self) -> u32 {
        (self.len / PAGE) as u32
    }
}

fn bytes(pages: u32) -> usize {
    pages as usize * PAGE as usize
}
