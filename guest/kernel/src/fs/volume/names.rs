//! What is known of the names in one of the host's folders.
//!
//! Asking for a name costs as much as listing dozens. So a small folder is listed at its first lookup,
//! and a large one only after so many lookups that the listing is likely to pay.

use abi::volume::{Action, Attributes};
use frame::clock::monotonic;

use super::listing::Listing;
use super::mount::trim_caches;
use super::node::below;
use super::{Charge, DATA, Node, ahead};
use crate::prelude::*;
use crate::vfs::Inode;

/// The entries that are listed for a first lookup, and for each that has gone before it.
const FIRST_ALLOWANCE: usize = 128;
const FURTHER_ALLOWANCE: usize = 64;

/// Roughly what a single name takes of the heap.
const SINGLE_COST: usize = 256;

#[derive(Default)]
pub struct Names(RefCell<State>);

#[derive(Default)]
struct State {
    /// When the listing came, or later. Once this is out of date, all is.
    since: u64,
    /// It stays when it is out of date, for those who are reading it.
    listing: Option<Rc<Listing>>,
    /// What has been asked for or changed since the listing.
    singles: BTreeMap<Box<[u8]>, (Known, Charge)>,
    has_changed: bool,
    /// The folder that was last found here. The next path is likely to lead through it too.
    recent: Weak<Inode>,
    /// How many entries the folder is taken to have.
    estimate: usize,
}

/// What has a name, if anything, and when that was so.
pub type Known = (Option<Attributes>, u64);

impl Names {
    pub fn find(&self, folder: &Node, name: &[u8]) -> Result<Known> {
        let credit = &folder.volume.credit;
        credit.earn(1);
        if let Some(known) = self.cached(folder, name) {
            return Ok(known);
        }
        trim_caches();
        self.list_ahead(folder);
        if let Some(most) = self.allowance(folder) {
            match self.fetch(folder, 0, most as u32) {
                Err(ENOENT | ENOTDIR) => return Ok((None, monotonic())),
                Ok(listing) if listing.is_whole() => credit.spend(listing.count()),
                _ => self.note_refusal(folder, most),
            }
        }
        if let Some(known) = self.cached(folder, name) {
            return Ok(known);
        }
        let describe = Action::Describe { file: None };
        let attributes = match folder.volume.call(below(folder.path()?, name), describe, DATA) {
            Err(ENOENT) => None,
            answer => Some(answer?.attributes),
        };
        Ok(self.insert(folder, name, attributes))
    }

    pub fn recent_folder(&self, folder: &Node) -> Option<Rc<Inode>> {
        let state = self.0.borrow();
        state.recent.upgrade().filter(|_| folder.volume.is_fresh(state.since))
    }

    pub fn note_folder(&self, inode: &Rc<Inode>) {
        self.0.borrow_mut().recent = Rc::downgrade(inode);
    }

    /// The listing that has `position`, and the offset of that. A reader who starts gets a fresh one.
    pub fn listing_at(&self, folder: &Node, position: u64) -> Result<(Rc<Listing>, usize)> {
        let cached = if position == 0 {
            self.list_ahead(folder);
            let listing = self.fresh_listing(folder).filter(|_| !self.0.borrow().has_changed);
            listing.inspect(|it| folder.volume.credit.earn(it.count()))
        } else {
            self.0.borrow().listing.clone()
        };
        if let Some((offset, listing)) = cached.and_then(|it| Some((it.seek(position)?, it))) {
            return Ok((listing, offset));
        }
        trim_caches();
        let listing = self.fetch(folder, position, u32::MAX)?;
        folder.volume.credit.earn(listing.count());
        Ok((listing, 0))
    }

    pub fn fresh_listing(&self, folder: &Node) -> Option<Rc<Listing>> {
        self.0.borrow().listing.clone().filter(|it| folder.volume.is_fresh(it.fetched))
    }

    /// Whether it has no fresh listing, and is not known to be too large for the credit that there is.
    pub fn is_worth_listing(&self, folder: &Node) -> bool {
        self.0.borrow().estimate <= folder.volume.credit.get()
            && self.fresh_listing(folder).is_none()
    }

    /// The host has not listed it when it was asked for up to `most` entries. It has read so many names
    /// to find that out, which takes about a quarter as long as listing them.
    pub fn note_refusal(&self, folder: &Node, most: usize) {
        self.0.borrow_mut().estimate = most.saturating_mul(4);
        folder.volume.credit.spend(most / 4);
        folder.keep();
    }

    fn list_ahead(&self, folder: &Node) {
        if self.is_worth_listing(folder) {
            trim_caches();
            ahead::list_with_neighbours(folder);
        }
    }

    /// Whether the last listing was of the whole folder, and lacks `name`.
    pub fn was_not_listed(&self, name: &[u8]) -> bool {
        self.0.borrow().listing.as_ref().is_some_and(|it| it.is_whole() && it.find(name).is_none())
    }

    /// Whether `name` has gone since the last listing.
    pub fn is_gone(&self, name: &[u8]) -> bool {
        matches!(self.0.borrow().singles.get(name), Some(((None, _), _)))
    }

    /// The name has been made, replaced or removed from here.
    pub fn note_change(&self, folder: &Node, name: &[u8], attributes: Option<Attributes>) {
        self.insert(folder, name, attributes);
        self.0.borrow_mut().has_changed = true;
    }

    pub fn forget(&self) {
        let estimate = self.0.borrow().estimate;
        self.0.replace(State { estimate, ..State::default() });
    }

    pub fn fetch(&self, folder: &Node, from: u64, most: u32) -> Result<Rc<Listing>> {
        Ok(self.install(folder, Listing::fetch(folder, from, most)?))
    }

    pub fn install(&self, folder: &Node, listing: Listing) -> Rc<Listing> {
        let listing = Rc::new(listing);
        let (since, estimate) = (listing.fetched, listing.count());
        self.0.replace(State {
            since,
            listing: Some(listing.clone()),
            estimate,
            ..State::default()
        });
        folder.keep();
        listing
    }

    fn cached(&self, folder: &Node, name: &[u8]) -> Option<Known> {
        let state = self.0.borrow();
        if !folder.volume.is_fresh(state.since) {
            return None;
        } else if let Some(&(known, _)) = state.singles.get(name) {
            return Some(known);
        }
        let listing = state.listing.as_ref().filter(|it| it.fetched == state.since)?;
        let found = listing.find(name);
        (found.is_some() || listing.is_whole()).then_some((found, listing.fetched))
    }

    /// How many entries it is worth listing now, if the folder may have so few.
    fn allowance(&self, folder: &Node) -> Option<usize> {
        let state = self.0.borrow();
        let is_fresh = folder.volume.is_fresh(state.since);
        let has_listing = state.listing.as_ref().is_some_and(|it| it.fetched == state.since);
        let lookups = if is_fresh { state.singles.len() } else { 0 };
        let allowance = FIRST_ALLOWANCE + FURTHER_ALLOWANCE * lookups + folder.volume.credit.get();
        (allowance >= state.estimate && !(is_fresh && has_listing)).then_some(allowance)
    }

    fn insert(&self, folder: &Node, name: &[u8], attributes: Option<Attributes>) -> Known {
        let (mut state, now) = (self.0.borrow_mut(), monotonic());
        if !folder.volume.is_fresh(state.since) {
            state.singles.clear();
            state.since = now;
        }
        state.recent = Weak::new();
        state.singles.insert(name.into(), ((attributes, now), Charge::new(SINGLE_COST)));
        folder.keep();
        (attributes, now)
    }
}
