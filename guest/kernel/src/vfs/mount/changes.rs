//! What `mount`, `umount2` and `pivot_root` do to a tree, with Linux's checks.

use super::propagation::Kinship;
use super::{ACCESS_TIME_FLAGS, MOUNT_FLAGS, Maker, Mount, Tree, make_room};
use crate::prelude::*;
use crate::vfs::Path;

impl Tree {
    /// Puts a mount that is in no tree on top of whatever is at `at`.
    pub fn add(&self, mount: &Rc<Mount>, at: Path) -> Result {
        make_room(0)?;
        mount.graft(&self.mount_point_for(mount, at, ENOTDIR)?)
    }

    /// A new mount of `source`, and of the mounts below it too if that `is_recursive`.
    pub fn bind(&self, source: &Path, is_recursive: bool) -> Result<Rc<Mount>> {
        let is_bindable = |mount: &Mount| !mount.propagation().is_unbindable;
        let is_reachable = source.mount.is_in(self) || source.is_namespace();
        ensure(is_reachable && is_bindable(&source.mount), EINVAL)?;
        let family = source.mount.family();
        for locked in family[1..].iter().filter(|it| it.is_locked.get()) {
            if locked.mount_point().is_some_and(|point| point.is_below(source)) {
                ensure(is_recursive, EINVAL)?;
                ensure(is_bindable(locked), EPERM)?;
            }
        }
        make_room(if is_recursive { family.len() } else { 1 })?;
        let source =
            if source.is_namespace() { &Mount::alone(source.inode.clone()).top() } else { source };
        Ok(source.copy(Kinship::Peer, &|mount| is_recursive && is_bindable(mount)))
    }

    pub fn move_mount(&self, from: &Path, to: Path) -> Result {
        let mount = self.mounted_at(from)?;
        let to = self.mount_point_for(mount, to, EINVAL)?;
        ensure(mount.is_movable(), EINVAL)?;
        ensure(!mount.serves_host(), EBUSY)?;
        let family = mount.family();
        let has_unbindable = family.iter().any(|it| it.propagation().is_unbindable);
        ensure(!(has_unbindable && to.mount.is_shared()), EINVAL)?;
        ensure(!family.iter().any(|it| Rc::ptr_eq(it, &to.mount)), ELOOP)?;
        mount.graft(&to)
    }

    /// Gives the mount at `at` new flags. With `options`, its file system is changed too.
    pub fn remount(&self, at: &Path, flags: u32, options: Option<&[u8]>) -> Result {
        let (mount, freezes) = (self.mounted_at(at)?, flags & MS_RDONLY != 0);
        mount.ensure_flags_allowed(flags)?;
        if let Some(options) = options {
            let instance = &mount.instance;
            ensure(!freezes || instance.writers.get() == 0, EBUSY)?;
            instance.root.superblock.file_system.reconfigure(options)?;
            instance.is_read_only.set(freezes);
        }
        mount.flags.set(flags & MOUNT_FLAGS);
        Ok(())
    }

    /// Gives each mount at `at` the flags that `change` makes of its own, or changes none.
    pub fn change_flags(
        &self,
        at: &Path,
        is_recursive: bool,
        change: &dyn Fn(u32) -> u32,
    ) -> Result {
        let mounts = self.chosen(at, is_recursive)?;
        mounts.iter().try_for_each(|it| it.ensure_flags_allowed(change(it.flags())))?;
        mounts.iter().for_each(|mount| mount.flags.set(change(mount.flags()) & MOUNT_FLAGS));
        Ok(())
    }

    /// Makes the mount at `at` `MS_SHARED`, `MS_SLAVE`, `MS_PRIVATE` or `MS_UNBINDABLE`.
    pub fn change_propagation(&self, at: &Path, is_recursive: bool, kind: u32) -> Result {
        ensure(matches!(kind, MS_SHARED | MS_SLAVE | MS_PRIVATE | MS_UNBINDABLE), EINVAL)?;
        self.chosen(at, is_recursive)?.iter().for_each(|mount| mount.set_propagation(kind));
        Ok(())
    }

    /// As `umount2`, with its `MNT_` flags.
    pub fn unmount(&self, at: Path, flags: u32) -> Result {
        let mount = self.mounted_at(&at)?.clone();
        drop(at);
        ensure(!mount.is_locked.get(), EINVAL)?;
        ensure(flags & MNT_EXPIRE == 0 || flags & (MNT_FORCE | MNT_DETACH) == 0, EINVAL)?;
        ensure(mount.parent().is_some(), if flags & MNT_DETACH == 0 { EBUSY } else { EINVAL })?;
        if flags & MNT_DETACH == 0 {
            ensure(mount.children.borrow().is_empty() && !mount.is_in_use(), EBUSY)?;
            let is_busy = |it: &Rc<Mount>| it.is_bare() && it.is_in_use();
            ensure(!mount.counterparts().iter().any(is_busy), EBUSY)?;
        }
        ensure(!mount.serves_host(), EBUSY)?;
        ensure(flags & MNT_EXPIRE == 0 || mount.is_expiring.replace(true), EAGAIN)?;
        let (family, mut others) = (mount.family(), mount.counterparts());
        let unlocked =
            family[1..].iter().flat_map(|it| it.counterparts()).filter(|it| !it.is_locked.get());
        others.extend(unlocked);
        mount.dismantle();
        // One that goes can leave another bare.
        let may_go =
            |it: &Rc<Mount>| it.parent().is_some() && it.is_bare() && it.maker != Maker::Host;
        while let Some(index) = others.iter().rposition(may_go) {
            others.swap_remove(index).slip_out();
        }
        Ok(())
    }

    /// Puts the mount at `new` in the place of the one at `old`, and that one at `put_old`.
    pub fn pivot(&self, old: &Path, new: &Path, put_old: Path) -> Result {
        ensure(new.is_directory() && put_old.is_directory(), ENOTDIR)?;
        ensure(new.metadata().links > 0 && put_old.metadata().links > 0, ENOENT)?;
        let put_old = put_old.topmost();
        let parents = [Some(put_old.mount.clone()), new.mount.parent(), old.mount.parent()];
        ensure(!parents.iter().flatten().any(|mount| mount.is_shared()), EINVAL)?;
        ensure(!new.mount.is_locked.get(), EINVAL)?;
        ensure(![new, &put_old].iter().any(|it| Rc::ptr_eq(&it.mount, &old.mount)), EBUSY)?;
        let (leaving, coming) = (self.mounted_at(old)?, self.mounted_at(new)?);
        // Linux says the same of the root that it boots with.
        ensure(!leaving.serves_host(), EINVAL)?;
        ensure(put_old.is_below(new) && new.is_below(old), EINVAL)?;
        let place = leaving.mount_point();
        coming.unlink();
        leaving.unlink();
        coming.is_locked.set(leaving.is_locked.take());
        leaving.attach(&put_old);
        match place {
            Some(place) => coming.attach(&place),
            None => _ = self.root.replace(coming.clone()),
        }
        Ok(())
    }

    /// Whether a new mount of this kind of file system would show nothing that the tree keeps from its
    /// owner, and if so, the flags that it must have for that.
    pub fn flags_to_reveal(&self, kind: &str) -> Option<u32> {
        let hides = |child: &Rc<Mount>| child.is_locked.get();
        let is_open = |mount: &Rc<Mount>| {
            mount.root.superblock.file_system.name() == kind
                && mount.is_whole()
                && !mount.children.borrow().iter().any(hides)
        };
        let flags = |it: Rc<Mount>| {
            it.locked_flags.get() & MS_RDONLY
                | if it.instance.is_read_only.get() { MS_RDONLY } else { 0 }
        };
        self.mounts().into_iter().filter(is_open).map(flags).min()
    }

    /// The mount whose root is `at`.
    fn mounted_at<'a>(&self, at: &'a Path) -> Result<&'a Rc<Mount>> {
        ensure(at.is_mount_root() && at.mount.is_in(self), EINVAL).map(|()| &at.mount)
    }

    fn chosen(&self, at: &Path, is_recursive: bool) -> Result<Vec<Rc<Mount>>> {
        let mount = self.mounted_at(at)?;
        Ok(if is_recursive { mount.family() } else { vec![mount.clone()] })
    }

    /// Where `mount` goes if it is put at `at`.
    fn mount_point_for(&self, mount: &Mount, at: Path, mismatch: Errno) -> Result<Path> {
        let at = at.topmost();
        ensure(at.metadata().links > 0, ENOENT)?;
        ensure(at.mount.is_in(self), EINVAL)?;
        ensure(mount.root.is_directory() == at.is_directory(), mismatch).map(|()| at)
    }
}

impl Mount {
    /// Keeps these flags from ever being lifted.
    pub fn lock_flags(&self, flags: u32) {
        self.locked_flags.update(|locked| locked | flags);
    }

    fn ensure_flags_allowed(&self, new: u32) -> Result {
        let old = self.flags.get();
        let lifted = old & !new | (old ^ new) & ACCESS_TIME_FLAGS;
        ensure(lifted & self.locked_flags.get() == 0, EPERM)?;
        let is_frozen = self.root.superblock.file_system.is_read_only();
        ensure(new & MS_RDONLY != 0 || !is_frozen, EROFS)?;
        ensure(new & MS_RDONLY == 0 || self.writers.get() == 0, EBUSY)
    }

    fn is_movable(&self) -> bool {
        !self.is_locked.get() && self.parent().is_some_and(|parent| !parent.is_shared())
    }

    /// Whether anything holds it but its parent and the caller.
    fn is_in_use(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) > 2
    }

    /// Whether nothing is mounted on it, except on its very root.
    fn is_bare(&self) -> bool {
        self.children.borrow().iter().all(|child| child.covers(&self.root))
    }

    /// Unmounts a bare mount. What covers it takes its place.
    fn slip_out(self: &Rc<Self>) {
        let (cover, place) = (self.child_at(&self.root), self.mount_point());
        cover.iter().for_each(Mount::unlink);
        self.dismantle();
        cover.zip(place).inspect(|(cover, place)| cover.attach(place));
    }
}
