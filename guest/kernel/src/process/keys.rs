//! Key rings: small secrets that the kernel keeps for a thread, a process, a session or a user.

use super::Thread;
use crate::mm::Memory;
use crate::prelude::*;
use crate::time;

// What a key's permissions grant, in each of their four bytes.
pub const VIEW: u32 = 1;
pub const READ: u32 = 2;
pub const WRITE: u32 = 4;
pub const SEARCH: u32 = 8;
pub const LINK: u32 = 0x10;
pub const CHANGE: u32 = 0x20;

// The ids that stand for the caller's own rings.
pub const THREAD_RING: i32 = -1;
pub const PROCESS_RING: i32 = -2;
pub const SESSION_RING: i32 = -3;
const USER_RING: i32 = -4;
const USER_SESSION_RING: i32 = -5;

pub const RING: &str = "keyring";

/// Each type of key, and the lengths that its payload may have.
const TYPES: [(&str, Range<usize>); 3] =
    [(RING, 0..1), ("user", 1..1 << 15), ("logon", 1..1 << 15)];

/// How many keys there may be. A user other than root has Linux's lower quota.
const MAX_KEYS: usize = 20_000;
const QUOTA: usize = 200;

/// How deep a search goes into rings of rings.
const MAX_DEPTH: usize = 7;

pub struct Key {
    pub serial: i32,
    pub kind: &'static str,
    pub description: Vec<u8>,
    pub owner: Cell<(u32, u32)>,
    /// A byte each for those who possess it, its owner, its group and others.
    pub permissions: Cell<u32>,
    pub payload: RefCell<Vec<u8>>,
    /// What it holds, if it is a ring.
    pub links: RefCell<Vec<Rc<Key>>>,
    /// On the monotonic clock.
    pub expiry: Cell<Option<u64>>,
    pub is_revoked: Cell<bool>,
}

/// Whose a ring is. Those of threads and processes go with the address space, as `fork` and `exec`
/// both start without them.
enum Holder {
    Thread(Weak<Memory>, u32),
    Process(Weak<Memory>),
    User(u32, i32),
}

frame::global! {
    static KEYS: RefCell<Vec<Weak<Key>>> = RefCell::default();
    static RINGS: RefCell<Vec<(Holder, Rc<Key>)>> = RefCell::default();
    static LAST_SERIAL: Cell<i32> = Cell::new(1 << 20);
}

pub fn all() -> Vec<Rc<Key>> {
    KEYS.borrow().iter().filter_map(Weak::upgrade).collect()
}

impl Key {
    /// A key of the caller's, in no ring.
    pub fn new(
        thread: &Thread,
        kind: &[u8],
        description: &[u8],
        payload: Vec<u8>,
    ) -> Result<Rc<Self>> {
        let (kind, _) = TYPES.into_iter().find(|it| it.0.as_bytes() == kind).ok_or(ENODEV)?;
        let has_prefix = description.iter().position(|&byte| byte == b':').is_some_and(|at| at > 0);
        ensure(!description.is_empty() && (kind != "logon" || has_prefix), EINVAL)?;
        let (credentials, all) = (thread.process.credentials(), all());
        let owner = (credentials.user.effective, credentials.group.effective);
        let owned = all.iter().filter(|key| key.owner.get().0 == owner.0).count();
        ensure(all.len() < MAX_KEYS && (owner.0 == 0 || owned < QUOTA), EDQUOT)?;
        LAST_SERIAL.set(LAST_SERIAL.get().checked_add(1).ok_or(EDQUOT)?);
        let (links, expiry, is_revoked) = Default::default();
        let key = Rc::new(Self {
            serial: LAST_SERIAL.get(),
            kind,
            description: description.into(),
            owner: Cell::new(owner),
            permissions: Cell::new(if kind == "logon" { 0x3d01_0000 } else { 0x3f01_0000 }),
            payload: RefCell::default(),
            links,
            expiry,
            is_revoked,
        });
        key.set_payload(payload)?;
        KEYS.replace(all.iter().chain([&key]).map(Rc::downgrade).collect());
        Ok(key)
    }

    pub fn set_payload(&self, payload: Vec<u8>) -> Result {
        let fits = TYPES.iter().any(|it| it.0 == self.kind && it.1.contains(&payload.len()));
        ensure(fits, EINVAL).map(|()| drop(self.payload.replace(payload)))
    }

    pub fn is(&self, kind: &[u8], description: &[u8]) -> bool {
        self.kind.as_bytes() == kind && self.description == description
    }

    fn ensure_valid(&self) -> Result {
        ensure(!self.is_revoked.get(), EKEYREVOKED)?;
        ensure(self.expiry.get().is_none_or(|expiry| time::until(expiry) > 0), EKEYEXPIRED)
    }

    pub fn ensure_permitted(&self, thread: &Thread, wanted: u32) -> Result {
        let (credentials, (uid, gid)) = (thread.process.credentials(), self.owner.get());
        let class = if uid == credentials.user.effective {
            16
        } else {
            8 * u32::from(credentials.is_in_group(gid))
        };
        let as_possessor =
            if self.is_possessed_by(thread) { self.permissions.get() >> 24 } else { 0 };
        ensure(wanted & !(self.permissions.get() >> class | as_possessor) == 0, EACCES)
    }

    pub fn is_possessed_by(&self, thread: &Thread) -> bool {
        thread.key_rings().iter().any(|ring| ring.reaches(self))
    }

    fn reaches(self: &Rc<Self>, other: &Self) -> bool {
        self.family().iter().any(|key| key.serial == other.serial)
    }

    /// The key and all that can be found from it, the nearest first.
    fn family(self: &Rc<Self>) -> Vec<Rc<Self>> {
        let (mut family, mut level) = (vec![self.clone()], 0..1);
        for _ in 0..MAX_DEPTH {
            for index in level.clone() {
                let mut links = family[index].links.borrow().clone();
                links
                    .retain(|key| key.kind != RING || !family.iter().any(|it| Rc::ptr_eq(it, key)));
                family.extend(links);
            }
            level = level.end..family.len();
        }
        family
    }

    /// Adds `key` to this ring, in place of one with its type and description.
    pub fn link(&self, key: &Rc<Self>) -> Result {
        ensure(self.kind == RING, ENOTDIR)?;
        ensure(!key.reaches(self), EDEADLK)?;
        let mut links = self.links.borrow_mut();
        links.retain(|other| !other.is(key.kind.as_bytes(), &key.description));
        links.push(key.clone());
        Ok(())
    }
}

impl Drop for Key {
    /// Rings can be nested too deeply for each to drop the next.
    fn drop(&mut self) {
        while let Some(key) = self.links.get_mut().pop() {
            self.links.get_mut().extend(Rc::into_inner(key).iter().flat_map(|it| it.links.take()));
        }
    }
}

/// The nearest key with this type and description that can be used, or else why the nearest cannot.
pub fn search(
    thread: &Thread,
    rings: &[Rc<Key>],
    kind: &[u8],
    description: &[u8],
) -> Result<Rc<Key>> {
    let mut found = Vec::from_iter(rings.iter().flat_map(Key::family));
    found.retain(|key| key.is(kind, description));
    let check = |key: &Rc<Key>| {
        key.ensure_valid().and(key.ensure_permitted(thread, SEARCH)).map(|()| key.clone())
    };
    found
        .iter()
        .map(check)
        .reduce(|nearest, other| nearest.or_else(|errno| other.or(Err(errno))))
        .unwrap_or(Err(ENOKEY))
}

impl Thread {
    /// The key `id`, if it can be used for what is `wanted`. One of the thread's own rings is made
    /// if it is missing and `makes` holds.
    pub fn key(&self, id: i32, makes: bool, wanted: u32) -> Result<Rc<Key>> {
        let key = match id {
            1.. => all().into_iter().find(|key| key.serial == id).ok_or(ENOKEY)?,
            SESSION_RING => match self.process.credentials().session_ring.clone() {
                None if makes => self.join_key_session(b"_ses")?,
                own => own.map_or_else(|| self.own_ring(USER_SESSION_RING, true), Ok)?,
            },
            THREAD_RING | PROCESS_RING => self.own_ring(id, makes)?,
            USER_RING | USER_SESSION_RING => self.own_ring(id, true)?,
            _ => return Err(EINVAL),
        };
        key.ensure_valid()?;
        key.ensure_permitted(self, wanted).map(|()| key)
    }

    /// Gives the process, and its later children, a new session ring.
    pub fn join_key_session(&self, name: &[u8]) -> Result<Rc<Key>> {
        let ring = Key::new(self, RING.as_bytes(), name, Vec::new())?;
        ring.permissions.update(|permissions| permissions | READ << 16);
        Rc::make_mut(&mut self.process.caller.borrow_mut().credentials).session_ring =
            Some(ring.clone());
        Ok(ring)
    }

    /// The rings that a search starts from.
    pub fn key_rings(&self) -> Vec<Rc<Key>> {
        let own = |id| self.own_ring(id, false).ok();
        let session =
            self.process.credentials().session_ring.clone().or_else(|| own(USER_SESSION_RING));
        [own(THREAD_RING), own(PROCESS_RING), session].into_iter().flatten().collect()
    }

    fn own_ring(&self, id: i32, makes: bool) -> Result<Rc<Key>> {
        let (memory, uid) = (Rc::downgrade(&self.memory()), self.process.credentials().user.real);
        let is_it = |holder: &Holder| match holder {
            Holder::Thread(its, tid) => {
                id == THREAD_RING && its.ptr_eq(&memory) && *tid == self.tid()
            }
            Holder::Process(its) => id == PROCESS_RING && its.ptr_eq(&memory),
            Holder::User(user, which) => (*user, *which) == (uid, id),
        };
        RINGS.borrow_mut().retain(|(holder, _)| match holder {
            Holder::Thread(memory, _) | Holder::Process(memory) => memory.strong_count() > 0,
            Holder::User(..) => true,
        });
        if let Some((_, ring)) = RINGS.borrow().iter().find(|it| is_it(&it.0)) {
            return Ok(ring.clone());
        }
        ensure(makes, ENOKEY)?;
        let (holder, name) = match id {
            THREAD_RING => (Holder::Thread(memory, self.tid()), "_tid".into()),
            PROCESS_RING => (Holder::Process(memory), "_pid".into()),
            USER_RING => (Holder::User(uid, id), format!("_uid.{uid}")),
            _ => (Holder::User(uid, id), format!("_uid_ses.{uid}")),
        };
        let ring = Key::new(self, RING.as_bytes(), name.as_bytes(), Vec::new())?;
        if let Holder::User(..) = holder {
            ring.permissions.set(0x1f3f_0000);
        }
        if id == USER_SESSION_RING {
            ring.link(&self.own_ring(USER_RING, true)?)?;
        }
        RINGS.borrow_mut().push((holder, ring.clone()));
        Ok(ring)
    }
}
