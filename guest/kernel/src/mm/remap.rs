//! Growing, shrinking and moving an area without copying its pages.

use frame::memory::Page;
use frame::space::Access;

use super::{Area, Backing, Memory, Placement, oom, page_range};
use crate::prelude::*;

/// How much of an address space is walked at a time, to bound the list of its pages.
const STRIDE: usize = 64 << 20;

impl Memory {
    /// Makes `old` `length` bytes long: where it is if possible, or else as `destination` allows.
    /// With `keep_source` the old area stays, without its pages. Returns the new start.
    pub fn remap(
        &self,
        old: Range<usize>,
        length: usize,
        destination: Option<Placement>,
        keep_source: bool,
    ) -> Result<usize> {
        let area = self.area_at(old.start).ok_or(EFAULT)?;
        let length = page_range(0, length)?.len();
        let must_move =
            keep_source || old.is_empty() || matches!(destination, Some(Placement::Replacing(_)));
        if !must_move && length <= old.len() {
            self.unmap(old.start + length..old.end);
            return Ok(old.start);
        }
        let kept = old.start..old.start + old.len().min(length);
        ensure(kept.end <= area.range.end && !matches!(area.backing, Backing::Kernel(_)), EFAULT)?;
        ensure(area.is_shared || !old.is_empty(), EINVAL)?;
        if !must_move
            && let Ok(extension) = self.place(Placement::Exactly(old.end), length - old.len())
        {
            self.sweep(extension.clone());
            self.reserve(area.over(extension));
            return Ok(old.start);
        }

        let new = self.place(destination.ok_or(ENOMEM)?, length)?;
        ensure(new.end <= old.start || old.end <= new.start, EINVAL)?;
        crate::arch::rewrite::leave(self, &area);
        self.sweep(new.clone());
        let guard = area.guard.filter(|_| !area.is_handled());
        self.reserve(Area { range: new.clone(), guard, ..area.over(kept.clone()) });
        self.share_pages(kept, new.start).inspect_err(|_| self.unmap(new.clone()))?;
        if keep_source {
            self.space.borrow_mut().unmap(old);
        } else {
            self.unmap(old);
        }
        Ok(new.start)
    }

    fn share_pages(&self, from: Range<usize>, to: usize) -> Result {
        for (at, page, access) in self.pages(from.clone()) {
            oom::retry(|| {
                self.space.borrow_mut().map(to + (at - from.start), page.clone(), access)
            })?;
        }
        Ok(())
    }

    /// The pages that are present in `range`.
    pub(super) fn pages(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Page, Access)> {
        range.clone().step_by(STRIDE).flat_map(move |start| {
            let mut pages = Vec::new();
            self.space.borrow_mut().update(
                start..range.end.min(start + STRIDE),
                |at, page, access| {
                    pages.push((at, page.clone(), access));
                    access
                },
            );
            pages
        })
    }
}
