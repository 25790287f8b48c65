//! A file's rewritten pages, as one mapping of it sees them.

use frame::memory::Page;
use frame::space::AddressSpace;

use super::site::{Detour, Excerpt, REACH, Witness};
use super::stubs::{self, Stub, Work};
use crate::mm::{self, Area, Memory, page_floor};
use crate::prelude::*;
use crate::vfs::Inode;

/// What has been done to a file.
#[derive(Default)]
pub struct Rewrites {
    /// What a mapping must add to an offset to get its address, for all this to be right there.
    bias: usize,
    /// How often each site has trapped, and with what; or nothing once it has been dealt with.
    pub traps: BTreeMap<usize, Option<Box<(u32, Witness)>>>,
    /// The rewritten copies, by their addresses.
    pub pages: BTreeMap<usize, Page>,
    stubs: Vec<Stub>,
}

/// An area that may show rewritten pages: a private one, of a file, that is run and not written.
pub struct Text<'a> {
    pub area: &'a Area,
    inode: &'a Inode,
    bias: usize,
}

impl<'a> Text<'a> {
    #[inline]
    pub fn of(area: &'a Area) -> Option<Self> {
        let is_text = area.protection & (PROT_EXEC | PROT_WRITE) == PROT_EXEC && !area.is_shared;
        let (inode, first) = area.file_page(area.range.start).filter(|_| is_text)?;
        let bias = area.range.start.wrapping_sub(first as usize * PAGE_SIZE);
        Some(Self { area, inode, bias })
    }

    /// Works on the file's rewrites, if it has any for this place.
    pub fn with<T>(&self, work: impl FnOnce(&mut Rewrites) -> T) -> Option<T> {
        self.inode.known_code()?.rewrites.as_mut().filter(|it| it.bias == self.bias).map(work)
    }

    /// The same, but until a page has been rewritten the file's latest place is as good as any.
    pub fn claim<T>(&self, work: impl FnOnce(&mut Rewrites) -> T) -> Option<T> {
        let mut code = self.inode.code();
        code.rewrites.take_if(|it| it.bias != self.bias && it.pages.is_empty());
        code.rewrites.get_or_insert_with(|| Rewrites { bias: self.bias, ..Rewrites::default() });
        drop(code);
        self.with(work)
    }

    /// The file's own bytes in `range`, as far as the area and the file have them.
    pub fn excerpt(&self, range: Range<usize>) -> Excerpt {
        let range = self.area.clamp(range);
        let offset = range.start.wrapping_sub(self.bias) as u64;
        let bytes = self.inode.content().map_or(Vec::new(), |it| it.read_vec(offset, range.len()));
        Excerpt { bytes, start: range.start }
    }

    /// Leads the instruction at `site` to a stub, if there is a way and `choose` has work for it.
    pub fn rewrite(
        &self,
        site: usize,
        witness: Witness,
        choose: impl FnOnce(&Excerpt, &Detour) -> Option<Work>,
    ) -> Option<()> {
        let start = page_floor(site);
        let own = self.own_page(start).filter(|_| !mm::is_mapped_for_writing(self.inode.key()))?;
        let copy = self.with(|rewrites| rewrites.pages.get(&start).cloned())?;
        let mut page = Excerpt { bytes: vec![0; PAGE_SIZE], start };
        copy.as_ref().unwrap_or(&own).read(0, &mut page.bytes);
        let code = self.excerpt(site.saturating_sub(REACH)..site + REACH);
        // A change must lie in this page, and not where one was made for another site.
        let is_free =
            |it: Range<usize>| page.get(it.clone()).is_some_and(|now| Some(now) == code.get(it));
        let detour = code.plan(site, witness, is_free)?;
        let stub = Stub::new(&detour, code.get(detour.moved())?, choose(&code, &detour)?)?;

        let is_new = copy.is_none();
        let copy = copy.or_else(|| own.duplicate().ok())?;
        // No CPU may run code while it changes.
        frame::cpus::recall_all();
        detour.changes(stub.address()).iter().for_each(|(at, bytes)| copy.write(at - start, bytes));
        self.with(|rewrites| {
            rewrites.stubs.push(stub);
            rewrites.pages.insert(start, copy.clone());
        });
        if is_new {
            self.replace_everywhere(start, &own, &copy);
        }
        Some(())
    }

    /// Maps `copy` wherever the file's own page is at `at`. A process that has another page there has
    /// written to it.
    fn replace_everywhere(&self, at: usize, own: &Page, copy: &Page) {
        for memory in mm::all_memories() {
            let is_same =
                |text: Text| core::ptr::eq(text.inode, self.inode) && text.bias == self.bias;
            let space = &mut *memory.space.borrow_mut();
            if memory.area_at(at).as_ref().and_then(Text::of).is_some_and(is_same)
                && stubs::have_room(&memory, at)
                && let Some((_, access)) = space.get(at).filter(|(page, _)| page.id() == own.id())
            {
                let _ = stubs::map(space, at);
                let _ = space.map(at, copy.clone(), access);
            }
        }
    }

    /// Maps the rewritten pages of `range` where there is no page yet.
    pub fn map_ahead(&self, memory: &Memory, range: Range<usize>) {
        self.with(|rewrites| {
            let mut pages = rewrites.pages.range(range.clone()).peekable();
            if pages.peek().is_none() || !stubs::have_room(memory, range.start) {
                return;
            }
            let space = &mut *memory.space.borrow_mut();
            let _ = stubs::map(space, range.start);
            for (&at, page) in pages {
                if space.access(at).is_none() {
                    let _ = space.map(at, page.clone(), self.area.access());
                }
            }
        });
    }

    /// Takes the rewritten pages out of this area.
    pub fn unmap(&self, space: &mut AddressSpace) {
        self.with(|rewrites| {
            for (&at, page) in rewrites.pages.range(self.area.range.clone()) {
                if space.get(at).is_some_and(|(mapped, _)| mapped.id() == page.id()) {
                    space.unmap(at..at + PAGE_SIZE);
                }
            }
        });
    }

    fn own_page(&self, at: usize) -> Option<Page> {
        self.inode.cached_page(self.area.file_page(at)?.1)
    }
}
