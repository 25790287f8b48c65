//! What System V's three kinds of object have in common: keys, ids and permissions.

use core::ops::Deref;

use crate::prelude::*;
use crate::process::{Credentials, IdKind};

/// An id is a sequence number above an index, so that a stale one does not find its slot's next object.
pub const MAX_OBJECTS: u64 = 1 << 15;

/// The key that no lookup finds.
const PRIVATE: i32 = 0;
const CREATE: u32 = 0o1000;
const EXCLUSIVE: u32 = 0o2000;
const ACCESS_BITS: u32 = 0o777;

/// `struct ipc64_perm`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Permissions {
    pub key: i32,
    pub uid: u32,
    pub gid: u32,
    pub creator_uid: u32,
    pub creator_gid: u32,
    pub mode: u32,
    sequence: u64,
    _unused: [u64; 2],
}

impl Permissions {
    /// Checks for the `R_OK`, `W_OK` and `X_OK` bits in `wanted`.
    pub fn ensure(&self, credentials: &Credentials, wanted: u32) -> Result {
        let granted = if self.is_owner(credentials) {
            self.mode >> 6
        } else if [self.gid, self.creator_gid].iter().any(|&gid| credentials.is_in_group(gid)) {
            self.mode >> 3
        } else {
            self.mode
        };
        ensure(wanted & !granted & 7 == 0 || super::is_capable(CAP_IPC_OWNER), EACCES)
    }

    /// Checks for the owner or the creator, or else for `capability`.
    pub fn ensure_owner(&self, credentials: &Credentials, capability: u32) -> Result {
        ensure(self.is_owner(credentials) || super::is_capable(capability), EPERM)
    }

    /// With the ids that `viewer` knows.
    pub fn shown_to(self, viewer: &Credentials) -> Self {
        let [uid, creator_uid] =
            [self.uid, self.creator_uid].map(|id| viewer.id_shown(IdKind::User, id));
        let [gid, creator_gid] =
            [self.gid, self.creator_gid].map(|id| viewer.id_shown(IdKind::Group, id));
        Self { uid, gid, creator_uid, creator_gid, ..self }
    }

    fn is_owner(&self, credentials: &Credentials) -> bool {
        [self.uid, self.creator_uid].contains(&credentials.user.effective)
    }
}

/// A kind of object.
pub trait Kind: Sized {
    /// Its settings in `/proc/sys`.
    type Limits: Default;

    /// How many there may be, until that is changed.
    const USUAL_MOST: u64;

    /// The number of its `_STAT` command, which its `_INFO` and `_STAT_ANY` follow.
    const STAT_BY_INDEX: u32;

    /// What follows the permissions in the answer to `IPC_STAT`.
    fn status(object: &Object<Self>) -> Vec<u64>;

    /// The answer to `IPC_INFO`: the limits. Or that to the kind's own `_INFO`: what is in use.
    fn summary(table: &Table<Self>, is_of_use: bool) -> Vec<u8>;

    /// Takes what `IPC_SET` changes besides the permissions, from a [status](Self::status).
    fn configure(&self, _: &Self::Limits, _: &Credentials, _status: &[u64]) -> Result {
        Ok(())
    }

    /// `IPC_RMID` has been asked for.
    fn remove(object: &Object<Self>);

    /// Whether it has been removed, and its id is no longer needed.
    fn is_gone(&self) -> bool;
}

/// One queue, set of semaphores or segment.
pub struct Object<T> {
    pub id: i32,
    pub permissions: Cell<Permissions>,
    /// When it was made or last set, in seconds.
    pub changed: Cell<u64>,
    body: T,
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

/// The objects of one kind. They are few, so they are simply searched.
pub struct Table<T: Kind> {
    slots: RefCell<Vec<Option<Rc<Object<T>>>>>,
    sequence: Cell<u16>,
    pub most: Cell<u64>,
    /// The id that the next object is to have, if that is free.
    pub next_id: Cell<Option<i32>>,
    pub limits: T::Limits,
}

impl<T: Kind> Default for Table<T> {
    fn default() -> Self {
        let (slots, sequence, next_id, limits) = Default::default();
        Self { slots, sequence, most: Cell::new(T::USUAL_MOST), next_id, limits }
    }
}

impl<T: Kind> Table<T> {
    /// As `msgget` and its like. `suits` checks an object that has the key, and `make` makes a new one.
    pub fn open(
        &self,
        credentials: &Credentials,
        (key, flags): (i32, u32),
        suits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        let all = self.all();
        if let Some(object) =
            all.iter().find(|it| key != PRIVATE && it.permissions.get().key == key)
        {
            ensure(flags & (CREATE | EXCLUSIVE) != CREATE | EXCLUSIVE, EEXIST)?;
            ensure(suits(object), EINVAL)?;
            object.permissions.get().ensure(credentials, flags >> 6 | flags >> 3 | flags)?;
            return Ok(object.id);
        }
        ensure(key == PRIVATE || flags & CREATE != 0, ENOENT)?;
        let body = make()?;
        ensure((all.len() as u64) < self.most.get(), ENOSPC)?;
        let id = self.new_id();
        let (uid, gid) = (credentials.user.effective, credentials.group.effective);
        let permissions = Cell::new(Permissions {
            key,
            uid,
            gid,
            creator_uid: uid,
            creator_gid: gid,
            mode: flags & ACCESS_BITS,
            sequence: id as u64 / MAX_OBJECTS,
            ..Permissions::default()
        });
        let mut slots = self.slots.borrow_mut();
        let length = slots.len().max(index_of(id) + 1);
        slots.resize(length, None);
        slots[index_of(id)] =
            Some(Rc::new(Object { id, permissions, changed: Cell::new(super::now()), body }));
        Ok(id)
    }

    fn new_id(&self) -> i32 {
        let is_free = |index| self.at_index(index).is_err();
        self.next_id.take().filter(|&id| is_free(index_of(id))).unwrap_or_else(|| {
            let index = (0..).find(|&index| is_free(index)).unwrap_or(0);
            let sequence = self.sequence.replace(self.sequence.get().wrapping_add(1));
            (u64::from(sequence) * MAX_OBJECTS + index as u64) as i32
        })
    }

    pub fn all(&self) -> Vec<Rc<Object<T>>> {
        self.slots.borrow().iter().flatten().filter(|it| !it.is_gone()).cloned().collect()
    }

    pub fn highest_index(&self) -> usize {
        self.all().last().map_or(0, |object| index_of(object.id))
    }

    pub fn at_index(&self, index: usize) -> Result<Rc<Object<T>>> {
        self.slots.borrow().get(index).cloned().flatten().filter(|it| !it.is_gone()).ok_or(EINVAL)
    }

    /// The object `id`, if the caller has the access bits in `wanted`.
    pub fn find(&self, credentials: &Credentials, id: i32, wanted: u32) -> Result<Rc<Object<T>>> {
        let object = self.at_index(index_of(id)).ok().filter(|it| it.id == id).ok_or(EINVAL)?;
        object.permissions.get().ensure(credentials, wanted).map(|()| object)
    }

    /// As `IPC_SET`.
    pub fn set(
        &self,
        credentials: &Credentials,
        id: i32,
        new: Permissions,
        status: &[u64],
    ) -> Result {
        let object = self.find_own(credentials, id)?;
        object.configure(&self.limits, credentials, status)?;
        let uid = credentials.id_meant(IdKind::User, new.uid)?;
        let gid = credentials.id_meant(IdKind::Group, new.gid)?;
        object.permissions.update(|old| {
            let mode = old.mode & !ACCESS_BITS | new.mode & ACCESS_BITS;
            Permissions { uid, gid, mode, ..old }
        });
        object.changed.set(super::now());
        Ok(())
    }

    /// As `IPC_RMID`.
    pub fn remove(&self, credentials: &Credentials, id: i32) -> Result {
        let object = self.find_own(credentials, id)?;
        object.permissions.update(|old| Permissions { key: PRIVATE, ..old });
        T::remove(&object);
        self.slots.borrow_mut()[index_of(id)].take_if(|it| it.is_gone());
        Ok(())
    }

    fn find_own(&self, credentials: &Credentials, id: i32) -> Result<Rc<Object<T>>> {
        let object = self.find(credentials, id, 0)?;
        object.permissions.get().ensure_owner(credentials, CAP_SYS_ADMIN).map(|()| object)
    }
}

fn index_of(id: i32) -> usize {
    id as usize % MAX_OBJECTS as usize
}
