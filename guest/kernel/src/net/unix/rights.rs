//! Open files on their way through Unix sockets.
//!
//! A socket can be sent like any file, so sockets can hold each other: in chains too long to close
//! by recursion, and in circles that counting references would never close.

use crate::net::endpoint::Endpoint;
use crate::prelude::*;
use crate::vfs::File;

frame::global! {
    /// The endpoints whose inboxes may hold files, by address.
    static CARRIERS: RefCell<BTreeMap<usize, Weak<Endpoint>>> = RefCell::default();
    /// The files that the outermost `drop` has yet to let go of, while there is one.
    static RELEASED: RefCell<Option<Vec<Rc<File>>>> = RefCell::new(None);
}

/// The files of one message.
#[derive(Clone, Default)]
pub struct Rights(Vec<Rc<File>>);

impl Rights {
    pub fn new(files: Vec<Rc<File>>) -> Self {
        Self(files)
    }

    /// Notes that these files are about to enter the inbox of `carrier`.
    pub(super) fn mark_in_flight(&self, carrier: &Rc<Endpoint>) {
        if !self.is_empty() {
            CARRIERS.borrow_mut().insert(Rc::as_ptr(carrier).addr(), Rc::downgrade(carrier));
        }
    }
}

impl core::ops::Deref for Rights {
    type Target = [Rc<File>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Rights {
    fn drop(&mut self) {
        if self.is_empty() {
            return;
        }
        if let Some(released) = &mut *RELEASED.borrow_mut() {
            return released.append(&mut self.0);
        }
        RELEASED.replace(Some(core::mem::take(&mut self.0)));
        let next = || RELEASED.borrow_mut().as_mut().and_then(Vec::pop);
        core::iter::from_fn(next).for_each(drop);
        RELEASED.take();
    }
}

/// Empties the inboxes of the sockets that nothing reaches but each other's inboxes.
pub(super) fn collect_garbage() {
    if RELEASED.borrow().is_some() {
        return;
    }
    // For each socket's file: the endpoints that it owns, and the files in their inboxes.
    let mut unreached = BTreeMap::<*const File, (Vec<Rc<Endpoint>>, Vec<*const File>)>::new();
    let mut times_carried = BTreeMap::<*const File, usize>::new();
    CARRIERS.borrow_mut().retain(|_, carrier| {
        let Some(carrier) = carrier.upgrade() else { return false };
        let cargo: Vec<_> = carrier
            .inbox
            .borrow()
            .envelopes()
            .flat_map(|it| it.files.iter().map(Rc::as_ptr))
            .collect();
        cargo.iter().for_each(|&file| *times_carried.entry(file).or_default() += 1);
        let (endpoints, files) = unreached.entry(carrier.file.borrow().as_ptr()).or_default();
        endpoints.push(carrier.clone());
        files.extend(&cargo);
        !cargo.is_empty()
    });
    let is_held_elsewhere = |carrier: &Rc<Endpoint>| {
        let file = carrier.file.borrow();
        file.strong_count() > times_carried.get(&file.as_ptr()).copied().unwrap_or(0)
    };
    let roots =
        unreached.iter().filter(|(_, (endpoints, _))| endpoints.iter().any(is_held_elsewhere));
    let mut reached: Vec<_> = roots.map(|(&file, _)| file).collect();
    while let Some(file) = reached.pop() {
        reached.extend(unreached.remove(&file).into_iter().flat_map(|(_, files)| files));
    }
    let garbage: Vec<_> = unreached
        .into_values()
        .flat_map(|(endpoints, _)| endpoints)
        .map(|it| it.inbox.take())
        .collect();
    drop(garbage);
}
