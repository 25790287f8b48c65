//! Mounting, unmounting and changing the root mount.

use super::at::FileRef;
use crate::fs::MOUNTABLE;
use crate::prelude::*;
use crate::process::namespaces::{Kind, NamespaceFile};
use crate::process::{self, Thread};
use crate::vfs::mount::{ACCESS_TIME_FLAGS, Instance, MOUNT_FLAGS, Maker, Tree};
use crate::vfs::{Follow, Mount};

const PROPAGATIONS: u32 = MS_SHARED | MS_SLAVE | MS_PRIVATE | MS_UNBINDABLE;

/// The mounts of the thread's namespace, if it may change them.
fn own_tree(thread: &Thread) -> Result<Rc<Tree>> {
    ensure(thread.process.can_for(Kind::Mount, CAP_SYS_ADMIN), EPERM)?;
    Ok(thread.process.mounts())
}

/// The string at `address`, unless that is null.
fn optional_text(thread: &Thread, address: usize) -> Result<Option<Vec<u8>>> {
    let text = (address != 0).then(|| thread.read_path(address));
    text.transpose().map_err(|errno| if errno == ENAMETOOLONG { EINVAL } else { errno })
}

pub fn mount(
    thread: &Thread,
    source: usize,
    target: usize,
    kind: usize,
    mut flags: u32,
    options: usize,
) -> Result {
    let (kind, source) = (optional_text(thread, kind)?, optional_text(thread, source)?);
    let options = optional_text(thread, options)?.unwrap_or_default();
    let target = FileRef::Path(target).reach(thread)?;
    if flags & MS_MGC_MSK == MS_MGC_VAL {
        flags &= !MS_MGC_MSK;
    }
    let has = |flag| flags & flag != 0;
    ensure(!has(MS_NOUSER), EINVAL)?;
    let tree = own_tree(thread)?;
    let existing = || {
        let path = source.as_deref().filter(|path| !path.is_empty()).ok_or(EINVAL)?;
        thread.caller().reach(path, Follow::Yes)
    };
    if has(MS_REMOUNT) {
        let keeps_times = !has(ACCESS_TIME_FLAGS | MS_STRICTATIME);
        let times = if keeps_times { target.mount.flags() } else { own_flags(flags) };
        let flags = flags & !ACCESS_TIME_FLAGS | times & ACCESS_TIME_FLAGS;
        let is_owner =
            thread.process.credentials().can_in(&target.mount.instance.owner, CAP_SYS_ADMIN);
        ensure(has(MS_BIND) || is_owner, EPERM)?;
        tree.remount(&target, flags, (!has(MS_BIND)).then_some(&options))
    } else if has(MS_BIND) {
        let source = existing()?;
        // Namespaces that held each other would never go.
        let own = thread.process.namespace(Kind::Mount).number();
        let is_older = |it: &NamespaceFile| it.kind == Kind::Mount && it.namespace.number() <= own;
        ensure(!source.downcast().is_some_and(is_older), EINVAL)?;
        tree.add(&tree.bind(&source, has(MS_REC))?, target)
    } else if has(PROPAGATIONS) {
        tree.change_propagation(&target, has(MS_REC), flags & !(MS_REC | MS_SILENT))
    } else if has(MS_MOVE) {
        tree.move_mount(&existing()?, target)
    } else {
        let source = source.as_deref().unwrap_or(b"none");
        tree.add(&new_mount(thread, &kind.ok_or(EINVAL)?, source, flags, &options)?, target)
    }
}

fn new_mount(
    thread: &Thread,
    kind: &[u8],
    source: &[u8],
    flags: u32,
    options: &[u8],
) -> Result<Rc<Mount>> {
    let (process, mut needed) = (&thread.process, 0);
    let (name, make) = MOUNTABLE.iter().find(|it| it.0.as_bytes() == kind).ok_or(ENODEV)?;
    if let Some((_, shown)) =
        [("proc", Kind::Pid), ("sysfs", Kind::Network)].iter().find(|it| it.0 == *name)
    {
        ensure(process.can_for(*shown, CAP_SYS_ADMIN), EPERM)?;
        if !process.namespace(Kind::Mount).owner().is_first() {
            needed = process.mounts().flags_to_reveal(name).ok_or(EPERM)?;
        }
    }
    ensure(flags & needed == needed, EPERM)?;
    let instance = Instance::new(&make(options)?, source)?;
    instance.is_read_only.set(flags & MS_RDONLY != 0);
    let mount = Mount::new(instance, own_flags(flags), Maker::Program);
    mount.lock_flags(needed);
    Ok(mount)
}

/// The flags of a mount that is asked for with these.
fn own_flags(flags: u32) -> u32 {
    let times = match flags {
        _ if flags & MS_STRICTATIME != 0 => 0,
        _ if flags & MS_NOATIME != 0 => MS_NOATIME,
        _ => MS_RELATIME,
    };
    flags & MOUNT_FLAGS & !(MS_NOATIME | MS_RELATIME) | times
}

pub fn umount(thread: &Thread, target: usize, flags: u32) -> Result {
    only_flags(flags, MNT_FORCE | MNT_DETACH | MNT_EXPIRE | UMOUNT_NOFOLLOW)?;
    let follow = Follow::unless(flags & UMOUNT_NOFOLLOW != 0);
    let target = thread.caller().peek(&thread.read_path(target)?, follow)?;
    own_tree(thread)?.unmount(target.topmost(), flags)
}

pub fn pivot_root(thread: &Thread, new: usize, put_old: usize) -> Result {
    let (tree, old) = (own_tree(thread)?, thread.caller().root);
    let new = FileRef::Path(new).reach(thread)?;
    tree.pivot(&old, &new, FileRef::Path(put_old).reach(thread)?)?;
    for process in process::all() {
        let caller = &mut *process.caller.borrow_mut();
        for path in [&mut caller.root, &mut caller.start].into_iter().filter(|it| it.is(&old)) {
            *path = new.clone();
        }
    }
    Ok(())
}

pub fn mount_setattr(
    thread: &Thread,
    dirfd: i32,
    path: usize,
    flags: u32,
    address: usize,
    size: usize,
) -> Result {
    const ATTRIBUTES: [(u32, u32); 6] = [
        (MOUNT_ATTR_RDONLY, MS_RDONLY),
        (MOUNT_ATTR_NOSUID, MS_NOSUID),
        (MOUNT_ATTR_NODEV, MS_NODEV),
        (MOUNT_ATTR_NOEXEC, MS_NOEXEC),
        (MOUNT_ATTR_NODIRATIME, MS_NODIRATIME),
        (MOUNT_ATTR_NOSYMFOLLOW, MS_NOSYMFOLLOW),
    ];
    only_flags(flags, AT_EMPTY_PATH | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)?;
    let [set, clear, kind, _]: [u64; 4] =
        thread.read_extensible(address, size, size_of::<mount_attr>())?;
    let tree = own_tree(thread)?;
    let [Ok(set), Ok(clear), Ok(kind)] = [set, clear, kind].map(u32::try_from) else {
        return Err(EINVAL);
    };
    only_flags(set | clear, ATTRIBUTES.iter().fold(MOUNT_ATTR__ATIME, |all, it| all | it.0))?;
    ensure(kind & !PROPAGATIONS == 0 && kind.count_ones() <= 1, EINVAL)?;
    let (old_times, new_times) = match (clear & MOUNT_ATTR__ATIME, set & MOUNT_ATTR__ATIME) {
        (0, 0) => (0, 0),
        (MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME) => (MS_NOATIME, MS_RELATIME),
        (MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME) => (MS_RELATIME, MS_NOATIME),
        (MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME) => (MS_NOATIME | MS_RELATIME, 0),
        _ => return Err(EINVAL),
    };
    let bits =
        |given: u32| ATTRIBUTES.iter().filter(|it| given & it.0 != 0).fold(0, |all, it| all | it.1);
    let (target, is_recursive) = (thread.reach_at(dirfd, path, flags)?, flags & AT_RECURSIVE != 0);
    tree.change_flags(&target, is_recursive, &|old| {
        old & !(bits(clear) | old_times) | bits(set) | new_times
    })?;
    if kind == 0 { Ok(()) } else { tree.change_propagation(&target, is_recursive, kind) }
}
