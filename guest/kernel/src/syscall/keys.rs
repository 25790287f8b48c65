//! Adding, finding and changing keys.

use crate::prelude::*;
use crate::process::keys::{self, CHANGE, Key, LINK, READ, RING, SEARCH, VIEW, WRITE};
use crate::process::{IdKind, Thread};
use crate::time::{self, SECOND};

const MAX_TYPE: usize = 32;
const MAX_PAYLOAD: usize = 1 << 15;

// The `KEYCTL_` operations.
const GET_KEYRING_ID: u32 = 0;
const JOIN_SESSION_KEYRING: u32 = 1;
const UPDATE: u32 = 2;
const REVOKE: u32 = 3;
const SETPERM: u32 = 5;
const DESCRIBE: u32 = 6;
const CLEAR: u32 = 7;
const ADD_LINK: u32 = 8;
const UNLINK: u32 = 9;
const FIND: u32 = 10;
const GET_PAYLOAD: u32 = 11;
const SET_TIMEOUT: u32 = 15;
const INVALIDATE: u32 = 21;

fn read_text(thread: &Thread, address: usize, limit: usize) -> Result<Vec<u8>> {
    let text = thread.memory().read_string(address, limit)?;
    ensure(text.len() < limit, EINVAL).map(|()| text)
}

/// A key's type and description.
fn read_name(thread: &Thread, kind: usize, description: usize) -> Result<(Vec<u8>, Vec<u8>)> {
    let kind = read_text(thread, kind, MAX_TYPE)?;
    ensure(!kind.starts_with(b"."), EPERM)?;
    Ok((kind, read_text(thread, description, PAGE_SIZE)?))
}

fn read_payload(thread: &Thread, address: usize, length: usize) -> Result<Vec<u8>> {
    ensure(length < MAX_PAYLOAD, EINVAL).and_then(|()| thread.memory().read_array(address, length))
}

pub fn add_key(
    thread: &Thread,
    kind: usize,
    description: usize,
    payload: usize,
    length: usize,
    ring: i32,
) -> Result<i32> {
    let ((kind, description), payload) =
        (read_name(thread, kind, description)?, read_payload(thread, payload, length)?);
    let ring = thread.key(ring, true, WRITE)?;
    let is_updated =
        |key: &&Rc<Key>| key.kind != RING && key.is(&kind, &description) && !key.is_revoked.get();
    if let Some(key) = ring.links.borrow().iter().find(is_updated) {
        key.ensure_permitted(thread, WRITE)?;
        key.expiry.set(None);
        return key.set_payload(payload).map(|()| key.serial);
    }
    let key = Key::new(thread, &kind, &description, payload)?;
    ring.link(&key).map(|()| key.serial)
}

/// No program is asked to make a key that is missing.
pub fn request_key(
    thread: &Thread,
    kind: usize,
    description: usize,
    callout: usize,
    ring: i32,
) -> Result<i32> {
    let name = read_name(thread, kind, description)?;
    (callout != 0).then(|| read_text(thread, callout, PAGE_SIZE)).transpose()?;
    find(thread, &thread.key_rings(), name, ring)
}

fn find(
    thread: &Thread,
    rings: &[Rc<Key>],
    name: (Vec<u8>, Vec<u8>),
    destination: i32,
) -> Result<i32> {
    let destination =
        (destination != 0).then(|| thread.key(destination, true, WRITE)).transpose()?;
    let key = keys::search(thread, rings, &name.0, &name.1)?;
    if let Some(ring) = destination {
        key.ensure_permitted(thread, LINK).and_then(|()| ring.link(&key))?;
    }
    Ok(key.serial)
}

pub fn keyctl(
    thread: &Thread,
    operation: u32,
    first: usize,
    second: usize,
    third: usize,
    fourth: i32,
) -> Result<i32> {
    let key = |wanted| thread.key(first as i32, false, wanted);
    let ring = |id: usize| {
        let ring = thread.key(id as i32, true, WRITE)?;
        ensure(ring.kind == RING, ENOTDIR).map(|()| ring)
    };
    // The caller learns the length, and gets the bytes only if they all fit.
    let give = |bytes: &[u8]| {
        thread
            .write_optional(if bytes.len() <= third { second } else { 0 }, bytes)
            .map(|()| bytes.len() as i32)
    };
    match operation {
        GET_KEYRING_ID => return Ok(thread.key(first as i32, second as i32 != 0, SEARCH)?.serial),
        JOIN_SESSION_KEYRING => {
            let name =
                if first == 0 { b"_ses".into() } else { read_text(thread, first, PAGE_SIZE)? };
            return Ok(thread.join_key_session(&name)?.serial);
        }
        DESCRIBE => {
            let key = key(VIEW)?;
            let (viewer, (uid, gid)) = (thread.process.credentials(), key.owner.get());
            let (uid, gid) =
                (viewer.id_shown(IdKind::User, uid), viewer.id_shown(IdKind::Group, gid));
            let head = format!("{};{uid};{gid};{:08x};", key.kind, key.permissions.get());
            return give(&[head.as_bytes(), &key.description, b"\0"].concat());
        }
        GET_PAYLOAD => {
            let key = key(0)?;
            key.ensure_permitted(thread, if key.is_possessed_by(thread) { 0 } else { READ })?;
            ensure(key.kind != "logon", EOPNOTSUPP)?;
            let serials = Vec::from_iter(key.links.borrow().iter().map(|key| key.serial));
            return give(&[serials.as_bytes(), &key.payload.borrow()].concat());
        }
        FIND => return find(thread, &[key(SEARCH)?], read_name(thread, second, third)?, fourth),
        UPDATE => key(WRITE)?.set_payload(read_payload(thread, second, third)?)?,
        REVOKE => key(WRITE).or_else(|_| key(CHANGE))?.is_revoked.set(true),
        SETPERM => {
            only_flags(second as u32, 0x3f3f_3f3f)?;
            let (key, credentials) = (key(CHANGE)?, thread.process.credentials());
            ensure(
                key.owner.get().0 == credentials.user.effective || credentials.can(CAP_SYS_ADMIN),
                EACCES,
            )?;
            key.permissions.set(second as u32);
        }
        SET_TIMEOUT => {
            let seconds = u64::from(second as u32);
            key(CHANGE)?.expiry.set((seconds != 0).then(|| time::after(seconds * SECOND)));
        }
        CLEAR => drop(ring(first)?.links.take()),
        ADD_LINK => ring(second)?.link(&thread.key(first as i32, true, LINK)?)?,
        UNLINK => {
            let (ring, serial) = (ring(second)?, key(0).map_or(first as i32, |key| key.serial));
            let index =
                ring.links.borrow().iter().position(|key| key.serial == serial).ok_or(ENOENT)?;
            ring.links.borrow_mut().remove(index);
        }
        INVALIDATE => {
            let key = key(SEARCH)?;
            key.is_revoked.set(true);
            keys::all()
                .iter()
                .for_each(|ring| ring.links.borrow_mut().retain(|it| it.serial != key.serial));
        }
        _ => return Err(EOPNOTSUPP),
    }
    Ok(0)
}
