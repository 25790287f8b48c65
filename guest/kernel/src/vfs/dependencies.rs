//! The files that the standby runtime looked at, or looked for, as it started. Once one of them has
//! changed, what it has loaded is out of date.

use super::{Caller, Follow, Inode, InodeId};
use crate::prelude::*;

type Paths = BTreeSet<Vec<u8>>;

frame::global! {
    static IS_NOTING: Cell<bool> = Cell::new(false);
    /// The first needed file to change.
    static CHANGED: RefCell<Option<Vec<u8>>> = RefCell::new(None);
    static HAS_HELD_CHANGED: Cell<bool> = Cell::new(false);
    /// What the runtime has looked for in vain, while that is being noted.
    static MISSED: RefCell<Paths> = RefCell::default();
    /// By directory.
    static SOUGHT: RefCell<BTreeMap<InodeId, Sought>> = RefCell::default();
    /// Paths that must be absent, and that any new file might complete.
    static SUSPECTS: RefCell<Paths> = RefCell::default();
}

/// What a change to a file means for the standby.
#[derive(Clone, Copy)]
pub enum Dependency {
    None,
    /// It can no longer be used.
    Needed,
    /// It must load one of the modules that it holds ready again.
    Held,
}

/// The new names in one directory that matter.
#[derive(Default)]
struct Sought {
    /// Each with the paths that end at it or lead through it.
    names: BTreeMap<Vec<u8>, Paths>,
    endings: Vec<Vec<u8>>,
    /// Any name might shadow a module that is held ready.
    has_held: bool,
}

pub fn start_noting() {
    IS_NOTING.set(true);
}

/// What the runtime has changed by itself does not count.
pub fn stop_noting() {
    IS_NOTING.set(false);
    CHANGED.take();
    HAS_HELD_CHANGED.set(false);
    MISSED.take().iter().for_each(|path| depend_on_absent_path(path));
}

/// Has a change to this file, or a new name in this folder, only be [told](has_held_changed) to the
/// runtime.
pub fn leave_to_runtime(path: &[u8]) {
    match find(path) {
        Some(folder) if folder.is_directory() => {
            folder.watch_names(|sought| sought.has_held = true)
        }
        Some(file) => file.dependency.set(Dependency::Held),
        None => {}
    }
}

/// Counts it as a change if `PATH` comes to exist, or a name that matches `FOLDER/*ENDING`.
pub fn depend_on_absence(pattern: &[u8]) {
    let Some(slash) = pattern.windows(2).rposition(|pair| pair == b"/*") else {
        return depend_on_absent_path(pattern);
    };
    match find(&pattern[..=slash]) {
        Some(folder) => {
            folder.watch_names(|sought| sought.endings.push(pattern[slash + 2..].into()))
        }
        None => depend_on_absent_path(&pattern[..slash]),
    }
}

/// Watches the first part of `path` that is missing.
fn depend_on_absent_path(path: &[u8]) {
    let mut caller = Caller::kernel();
    for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
        if let Ok(found) = caller.reach(name, Follow::Yes) {
            caller.start = found;
            continue;
        }
        if caller.resolve(name, Follow::No).is_ok() {
            // It is a link to nothing, whose target could appear anywhere.
            SUSPECTS.borrow_mut().insert(path.into());
        } else if caller.start.superblock.file_system.stores_files() {
            let add =
                |it: &mut Sought| _ = it.names.entry(name.into()).or_default().insert(path.into());
            caller.start.watch_names(add);
        }
        return;
    }
}

fn find(path: &[u8]) -> Option<Rc<Inode>> {
    Caller::kernel().resolve(path, Follow::Yes).ok()
}

/// The path of a needed file that has changed, or of one that has appeared.
pub fn changed() -> Option<Vec<u8>> {
    let appeared = || SUSPECTS.borrow().iter().find(|path| find(path).is_some()).cloned();
    CHANGED.borrow().clone().or_else(appeared)
}

pub fn has_held_changed() -> bool {
    HAS_HELD_CHANGED.get()
}

impl Inode {
    /// A program has opened the file, has asked for its size and times, or has followed the link.
    pub fn note_look(&self) {
        if IS_NOTING.get() && self.is_pristine() && matches!(self.kind(), S_IFREG | S_IFLNK) {
            self.depend_on_place();
        }
    }

    /// There was nothing at `path`, as seen from this directory.
    pub(super) fn note_miss(&self, path: &[u8]) {
        // Bytecode only repeats its source.
        if IS_NOTING.get() && !path.ends_with(b".pyc") {
            let start = if path.starts_with(b"/") { Vec::new() } else { self.path() };
            let slash: &[u8] = if start.len() > 1 { b"/" } else { b"" };
            MISSED.borrow_mut().insert([&start, slash, path].concat());
        }
    }

    /// The directory has a new entry.
    pub(super) fn note_entry(&self, name: &[u8]) {
        if !self.is_searched.get() {
            return;
        }
        let mut all = SOUGHT.borrow_mut();
        let Some(sought) = all.get_mut(&self.id()) else { return };
        SUSPECTS.borrow_mut().extend(sought.names.remove(name).into_iter().flatten());
        if sought.endings.iter().any(|ending| name.ends_with(ending)) {
            CHANGED.borrow_mut().get_or_insert_with(|| [&self.path(), name].join(&b'/'));
        }
        if sought.has_held {
            HAS_HELD_CHANGED.set(true);
        }
    }

    /// The file has new content, or is losing a name.
    pub(super) fn note_change(&self) {
        match self.dependency.get() {
            Dependency::None => return,
            Dependency::Needed => _ = CHANGED.borrow_mut().get_or_insert_with(|| self.path()),
            Dependency::Held => {}
        }
        // Held modules have needed files too: their libraries and their folders.
        HAS_HELD_CHANGED.set(true);
    }

    /// Moving a folder above it changes it too.
    fn depend_on_place(&self) {
        self.dependency.set(Dependency::Needed);
        self.ancestors().for_each(|folder| folder.dependency.set(Dependency::Needed));
    }

    fn watch_names(&self, add: impl FnOnce(&mut Sought)) {
        self.depend_on_place();
        self.is_searched.set(true);
        add(SOUGHT.borrow_mut().entry(self.id()).or_default());
    }
}
