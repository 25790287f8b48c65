//! The code that rewritten sites jump to.
//!
//! A jump goes at most 2 GiB, and the kernel is farther than that from any program. So each end of
//! the address space has a few pages of stubs, the same in every process. A program that maps
//! something of its own there goes without. A page starts with the kernel's address. The stubs after
//! that are of two kinds:
//!
//! ```text
//! (the moved instructions)        (the moved instruction)
//! lea rcx, [SITE + 2]             mov eax, ...    and so for ebx, ecx and edx
//! jmp [KERNEL]                    jmp SITE + 2
//! ```

use frame::arch::x86_64::jump_entry;
use frame::memory::{OutOfMemory, Page};
use frame::space::{Access, AddressSpace};

use super::site::{Detour, JUMP, JUMP_LENGTH, SITE_LENGTH, relative};
use crate::mm::layout::{HIGH_STUBS, LOW_STUBS};
use crate::mm::{Memory, page_floor};
use crate::prelude::*;

const LOAD_RETURN_ADDRESS: [u8; 3] = [0x48, 0x8d, 0x0d];
const JUMP_THROUGH: [u8; 2] = [0xff, 0x25];
/// The opcodes that load a constant into eax, ebx, ecx and edx.
pub const LOADS: [u8; 4] = [0xb8, 0xbb, 0xb9, 0xba];
/// The room for a stub. The first in each page holds the kernel's address instead.
const SIZE: usize = 32;
const PER_PAGE: usize = PAGE_SIZE / SIZE;
/// How far from the stubs a site may be, with a margin for their size.
const RANGE: usize = (1 << 31) - (1 << 20);

frame::global! {
    static WINDOWS: [Window; 2] = [LOW_STUBS, HIGH_STUBS].map(Window::new);
    /// Whether the stubs lead to the entry for several CPUs.
    static ARE_SHARED: Cell<bool> = Cell::new(false);
}

/// What a stub does in place of its site.
#[derive(Clone, Copy)]
pub enum Work {
    Syscall,
    /// Gives this answer of `cpuid`'s.
    Identify([u32; 4]),
}

/// The stubs at one end of the address space.
struct Window {
    range: Range<usize>,
    pages: RefCell<Vec<Page>>,
    /// What leads to each stub and what it does, by its address.
    detours: RefCell<BTreeMap<usize, (Detour, Work)>>,
}

impl Window {
    fn new(range: Range<usize>) -> Self {
        Self { range, pages: RefCell::default(), detours: RefCell::default() }
    }

    fn near(address: usize) -> Option<&'static Self> {
        WINDOWS.iter().find(|window| window.range.start.abs_diff(address) < RANGE)
    }
}

/// A stub, until it is dropped. No page that jumps to it may be mapped then.
pub struct Stub(usize);

impl Stub {
    /// A stub that runs `moved` and then does `work`, if one is free and within reach.
    pub fn new(detour: &Detour, moved: &[u8], work: Work) -> Option<Self> {
        let window = Window::near(detour.site)?;
        let (mut pages, mut detours) = (window.pages.borrow_mut(), window.detours.borrow_mut());
        let (index, address) = (window.range.clone().step_by(SIZE).enumerate())
            .find(|(index, address)| index % PER_PAGE != 0 && !detours.contains_key(address))?;
        if index / PER_PAGE == pages.len() {
            let page = Page::zeroed().ok()?;
            page.write(0, &jump_entry().to_le_bytes());
            pages.push(page);
        }

        let (mut code, after_site) = (moved.to_vec(), detour.site + SITE_LENGTH);
        match work {
            Work::Syscall => {
                code.extend(relative(&LOAD_RETURN_ADDRESS, address + code.len(), after_site));
                code.extend(relative(&JUMP_THROUGH, address + code.len(), page_floor(address)));
            }
            Work::Identify(answer) => {
                for (load, word) in LOADS.into_iter().zip(answer) {
                    code.extend([&[load], word.as_bytes()].concat());
                }
                code.extend(relative(&[JUMP], address + code.len(), after_site));
            }
        }
        assert!(code.len() <= SIZE, "a stub has room for the most that is moved");
        pages[index / PER_PAGE].write(address % PAGE_SIZE, &code);
        detours.insert(address, (detour.clone(), work));
        Some(Self(address))
    }

    pub fn address(&self) -> usize {
        self.0
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        Window::near(self.0).inspect(|window| _ = window.detours.borrow_mut().remove(&self.0));
    }
}

/// Leads the stubs to the right entry, once a second CPU has started or a restore has left one.
pub fn redirect_stubs() {
    if ARE_SHARED.get() != frame::cpus::are_several() {
        ARE_SHARED.set(frame::cpus::are_several());
        for window in WINDOWS.iter() {
            window
                .pages
                .borrow()
                .iter()
                .for_each(|page| page.write(0, &jump_entry().to_le_bytes()));
        }
    }
}

/// Whether `memory` has room for the stubs of code at `address`.
pub fn have_room(memory: &Memory, address: usize) -> bool {
    Window::near(address).is_some_and(|window| memory.is_free(window.range.clone()))
}

/// Maps the stubs that code at `address` can jump to. Where this is left out or fails, or more are
/// added, the first jump faults and has it done again.
pub fn map(space: &mut AddressSpace, address: usize) -> Result<(), OutOfMemory> {
    const ACCESS: Access = Access { read: true, write: false, execute: true };
    let Some(window) = Window::near(address) else { return Ok(()) };
    let pages = window.pages.borrow();
    let mut places = window.range.clone().step_by(PAGE_SIZE).zip(&*pages);
    places.try_for_each(|(at, page)| space.map(at, page.clone(), ACCESS))
}

/// Gives a child the stubs that its parent has.
pub fn inherit_stubs(parent: &Memory, child: &Memory) {
    for start in WINDOWS.iter().map(|window| window.range.start) {
        if parent.space.borrow().access(start).is_some() && have_room(parent, start) {
            let _ = map(&mut child.space.borrow_mut(), start);
        }
    }
}

/// The detour that a thread at `address` is on, if any, and how far it has come in the stub.
pub fn detour_at(memory: &Memory, address: usize) -> Option<((Detour, Work), usize)> {
    let window = Window::near(address)?;
    let detours = Some(window.detours.borrow()).filter(|detours| !detours.is_empty())?;
    let target_of = |jump: usize| {
        let mut bytes = [0; JUMP_LENGTH];
        let length = memory.space.borrow().read(jump, &mut bytes);
        let (JUMP_LENGTH, [JUMP, distance @ ..]) = (length, bytes) else { return None };
        Some((jump + JUMP_LENGTH).wrapping_add(i32::from_le_bytes(distance) as usize))
    };
    if window.range.contains(&address) {
        // The stub may be another program's, and the thread astray.
        let stub = address / SIZE * SIZE;
        let detour = detours.get(&stub).filter(|(it, _)| target_of(it.jump()) == Some(stub))?;
        return Some((detour.clone(), address - stub));
    }
    let detour = detours.get(&target_of(address)?);
    detour.filter(|(it, _)| it.is_in_padding && it.jump() == address).map(|it| (it.clone(), 0))
}
